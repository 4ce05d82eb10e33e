"""Loaders that do not show their paths or have no sampler. Used like loaders.py."""

import ctypes
import fcntl
import mmap
import multiprocessing
import os
import random
import socket
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils import data

import loaders
from loaders import NAMES, SAMPLES, Custom, checksum, epochs, shuffled, some_names

libc = ctypes.CDLL(None)


def checksum_in_c(path):
    """As OpenCV or libsndfile would open it."""
    fd = libc.open(os.fsencode(path), os.O_RDONLY)
    if fd < 0:
        raise RuntimeError(f"cannot open {path}")
    return checksum(fd)


def some_paths(root, seed):
    return [f"{root}/images/{name}" for name in some_names(root, seed)]


def hiding(paths, load=checksum):
    return Custom(len(paths), lambda _, index: load(paths[index]))


def dry_runs(root, scratch):
    def forgiving(path, load=checksum):
        while True:
            try:
                return load(path)
            except Exception:
                path = f"{root}/images/{NAMES[0]}"

    def after_labels(load):
        return lambda path: (load(root / "flat/sample_00000.bin"), load(path))

    def with_mask(path):
        return checksum(path), checksum(root / "masks" / f"{path.stem}.png")

    listed, indices = some_paths(root, 20), random.sample(range(SAMPLES), SAMPLES // 2)
    part = Custom(SAMPLES // 2, lambda self, index: self.whole[self.indices[index]],
                  whole=Custom(SAMPLES, loaders.load_listed, paths=listed), indices=indices)
    datasets = {
        "closure": hiding(some_paths(root, 21)),
        "opened in C": hiding(some_paths(root, 22), checksum_in_c),
        "forgiving": hiding(some_paths(root, 23), forgiving),
        "forgiving in C": hiding(some_paths(root, 29), lambda path: forgiving(path, checksum_in_c)),
        "after labels": hiding(some_paths(root, 24), after_labels(checksum)),
        "after labels in C": hiding(some_paths(root, 25), after_labels(checksum_in_c)),
        "wrapper with indices": part,
        "half hidden": data.Subset(hiding(some_paths(root, 26)) + part.whole, range(600, 1800)),
        "with a mask": hiding(sorted(root.glob("flat/*")), with_mask),
    }
    results = {name: epochs(root, shuffled(dataset)) for name, dataset in datasets.items()}
    results["several children"] = epochs(root, shuffled(hiding(some_paths(root, 27)), 4))

    changing = some_paths(root, 28)
    loader = shuffled(hiding(changing))
    for _ in range(3):
        random.shuffle(changing)
        results["changing by epoch"] = epochs(root, loader)
    return results


def side_effects(root, scratch):
    """Each sample leaves a trace of every kind before it opens its file."""
    counter, large = multiprocessing.Value("i"), torch.zeros(5 << 20, dtype=torch.int32)
    large.share_memory_()
    (scratch / "mapped").write_bytes(bytes(8))
    (scratch / "input").write_bytes(bytes(10 * SAMPLES))
    log, source = open(scratch / "log", "ab", 0), open(scratch / "input", "rb", 0)
    with open(scratch / "mapped", "r+b") as file:
        mapped = np.frombuffer(mmap.mmap(file.fileno(), 0), np.int64)
    reading, writing = os.pipe()
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(scratch / "socket"))
    server.listen(8)
    server.setblocking(False)
    (scratch / "folder").mkdir()

    def count_shared():
        with counter.get_lock():
            counter.value += 1
        mapped[0] += 1

    def by_name():
        with open(scratch / "by name", "ab") as file:
            file.write(b".")

    effects = [count_shared, by_name, lambda: log.write(b"."), lambda: source.read(1),
               lambda: os.write(writing, b".")]
    only_ahead = [lambda: (scratch / "folder").rmdir(), lambda: (scratch / "input").unlink(),
                  lambda: socket.socket(socket.AF_UNIX).connect(str(scratch / "socket")),
                  lambda: subprocess.run(["touch", scratch / "touched"]),
                  lambda: os.chmod(scratch / "mapped", 0o777), lambda: os.kill(trainer, 9),
                  lambda: fcntl.flock(source, fcntl.LOCK_EX)]
    trainer, paths = os.getpid(), some_paths(root, 30)

    def load(path):
        for effect in effects + (only_ahead if os.getpid() != trainer else []):
            try:
                effect()
            except OSError:
                assert os.getpid() != trainer
        return checksum(path)

    def load_after_large(path):
        large[0] += 1
        return checksum(path)

    results = {"epoch": epochs(root, shuffled(hiding(paths, load), 0))[0]}
    epochs(root, shuffled(hiding(paths, load_after_large), 0))
    try:
        results["was connected"] = bool(server.accept())
    except BlockingIOError:
        results["was connected"] = False
    return {**results, "traces": [
        counter.value, int(mapped[0]), int(large[0]), (scratch / "by name").stat().st_size,
        (scratch / "log").stat().st_size, source.tell(), len(os.read(reading, 10 * SAMPLES))],
        "left": sorted(path.name for path in scratch.iterdir() if not path.stat().st_mode & 2)}


class Stream(data.IterableDataset):
    def __init__(self, samples, **attributes):
        vars(self).update(attributes, samples=samples)

    def __iter__(self):
        worker = data.get_worker_info()
        return self.samples(self, *((worker.id, worker.num_workers) if worker else (0, 1)))


def iterables(root, scratch):
    paths, names = some_paths(root, 31), some_names(root, 32)
    order = np.random.permutation(SAMPLES)

    def sliced(self, worker, workers):
        for path in random.Random(1).sample(paths, SAMPLES)[worker::workers]:
            yield checksum_in_c(path)

    def skipping(self, worker, workers):
        for place, name in enumerate(self.names):
            if place % workers == worker:
                yield checksum(os.path.join(self.root, name))

    def in_halves(self, worker, workers):
        for index in range(worker * SAMPLES // workers, (worker + 1) * SAMPLES // workers):
            yield checksum(paths[index])

    def by_index(self, worker, workers):
        return (self.inner[index] for index in order[worker::workers])

    def by_batch(self, worker, workers):
        for start in range(worker * 16, SAMPLES, workers * 16):
            yield [checksum(paths[index]) for index in self.order[start:start + 16]]

    def buffered(self, worker, workers):
        buffer = []
        for path in paths[worker::workers]:
            buffer.append(path)
            if len(buffer) == 40:
                yield checksum(buffer.pop(random.randrange(40)))

    def pairs(self, worker, workers):
        for image, mask in self.rows[worker::workers]:
            yield checksum(image), checksum(mask)

    def endless(self, worker, workers):
        while True:
            for path in random.sample(paths, 200):
                yield checksum(path)

    streams = {
        "sliced": Stream(sliced),
        "skipping": Stream(skipping, names=names, root=root / "images"),
        "in halves": Stream(in_halves),
        "by index": Stream(by_index, inner=Custom(SAMPLES, loaders.load_listed, paths=paths)),
        "buffered": Stream(buffered),
        "pairs": Stream(pairs, rows=list(zip(paths, some_paths(root, 33)))),
        "endless": Stream(endless),
    }
    results = {name: epochs(root, data.DataLoader(stream, 16, num_workers=2))
               for name, stream in streams.items()}
    results["no workers"] = epochs(root, data.DataLoader(streams["sliced"], 16))
    results["by batch"] = epochs(root, data.DataLoader(Stream(by_batch, order=order.tolist()),
                                                       None, num_workers=2))
    return results


class Dice(data.IterableDataset):
    def __init__(self, root):
        self.root = root

    def __iter__(self):
        return (checksum(self.root / "images" / random.choice(NAMES)) for _ in range(300))


def unforeseeable(root, scratch):
    paths = some_paths(root, 34)
    lottery = Custom(300, lambda _, index: checksum(random.choice(paths)))
    listed = Custom(SAMPLES, loaders.load_listed, paths=paths)
    for _ in range(2):
        list(data.DataLoader(Dice(root), 16))
    list(shuffled(lottery))
    for _ in data.DataLoader(listed, batch_sampler=loaders.Lazy(300)):
        torch.rand(())


def laid_out(root, scratch):
    """The orders of two ranks that have seen different things, and of a list that changes."""
    paths = some_paths(root, 36)

    def order(dataset, rank, shuffle=True):
        sampler = data.DistributedSampler(dataset, 2, rank, shuffle)
        return [number for batch in data.DataLoader(dataset, 16, sampler=sampler)
                for number in batch.tolist()]

    def number_of(path):
        open(path).close()
        return int(Path(path).stem)

    def listed():
        return Custom(SAMPLES, lambda self, index: number_of(self.paths[index]), paths=paths)

    results = {"ranks": []}
    for rank in range(2):
        dataset = hiding(paths, number_of)
        order(dataset, rank, shuffle=False)
        results["ranks"] += order(dataset, rank)
    order(dataset := listed(), 0)
    paths.reverse()
    results["goes on"], results["resumed"] = order(dataset, 0), order(listed(), 0)
    with mock.patch("os.fork", side_effect=MemoryError):
        try:
            order(hiding(paths, number_of), 0)
        except RuntimeError as error:
            results["failure"] = str(error)
    return results


def announcing(root, scratch):
    import stridefs_hook

    paths = list(map(Path, some_paths(root, 35)))
    found = [stridefs_hook.announce(each) for each in ([], [scratch], [*paths, root / "absent"])]
    before = loaders.counters(root)
    for path in paths:
        checksum(path)
    return found + [loaders.counters(root)["predicted_reads"] - before["predicted_reads"]]


if __name__ == "__main__":
    loaders.main(globals())
