"""PyTorch's shuffles without PyTorch, and traces of opens for the shuffle predictor."""

import itertools
import random

MASK = 2**32 - 1


def generator(seed):
    """The Mersenne Twister as torch.manual_seed() seeds it."""
    words = [seed & MASK]
    for number in range(1, 624):
        words.append((1812433253 * (words[-1] ^ words[-1] >> 30) + number) & MASK)
    rng = random.Random()
    rng.setstate((3, (*words, 624), None))
    return rng


def randperm(rng, count):
    order = list(range(count))
    for here in range(count - 1):
        there = here + rng.getrandbits(32) % (count - here)
        order[here], order[there] = order[there], order[here]
    return order


def shuffled(items, seed):
    return [items[number] for number in randperm(generator(seed), len(items))]


def early_seed(count, variant=0, part=0):
    """A seed that only the sieve finds, in the given one of the 1,024 parts that it searches."""
    word = (part << 22) + 1000 + variant
    for number in range(1 + count % 2, 0, -1):
        word = (word - number) * 0x9638806d & MASK
        word ^= word >> 30
    return word


def interleave(*traces, seed=0):
    """Merges traces that run at about the same pace."""
    rng = random.Random(seed)
    timed = [(step + rng.random(), line) for trace in traces for step, line in enumerate(trace)]
    return [line for _, line in sorted(timed)]


PIDS = itertools.count(1000)


def processes(count):
    return [next(PIDS) for _ in range(count)]


def epoch(samples, workers=2, batch=64, parent=100):
    """A loader's opens. A sample is a path or a tuple of them; workers a count or their pids."""
    pids = processes(workers) if isinstance(workers, int) else workers
    traces = [[] for _ in pids]
    for position, sample in enumerate(samples):
        worker = position // batch % len(pids)
        traces[worker] += [f"{pids[worker]} {parent} {path}"
                           for path in ([sample] if isinstance(sample, str) else sample)]
    return interleave(*traces)


def uneven_epoch(samples, workers, batch, parent, rng):
    """The same from workers that start late and run in bursts, up to two batches ahead."""
    pids = processes(workers)
    batches = [samples[at:at + batch] for at in range(0, len(samples), batch)]
    turns, trace = list(range(workers)), []  # the batch that each worker is at
    while min(turns) < len(batches):
        worker = rng.randrange(workers)
        for _ in range(rng.choice([1, 10, 100, 1000])):
            if turns[worker] >= min(len(batches), min(turns) + 2 * workers):
                break
            trace.append(f"{pids[worker]} {parent} {batches[turns[worker]].pop(0)}")
            turns[worker] += 0 if batches[turns[worker]] else workers
    return trace
