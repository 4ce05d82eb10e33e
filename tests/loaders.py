"""Training loops for the tests of the Python hook: `python loaders.py COMMAND MOUNT OUTPUT`.

Importing PyTorch is slow, so each command runs many cases and saves what it saw as JSON.
"""

import collections
import gc
import hashlib
import json
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import time
import weakref
import zlib
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import torch
from torch.utils import data

FILES = 6000
ROWS, ROW_BYTES = 1200, 77_440
SAMPLES = 1200  # that a case reads in an epoch
NAMES = sorted(f"class{number % 10:03}/{number:07}.jpg" for number in range(FILES))


def checksum(path):
    with open(path, "rb") as file:
        return zlib.crc32(file.read())


def image_folder(root):
    from torchvision.datasets import ImageFolder

    return ImageFolder(f"{root}/images", loader=checksum)


def some_names(root, seed):
    """Paths below images/, as a CSV file might list them."""
    return random.Random(seed).sample(NAMES, SAMPLES)


class Custom(data.Dataset):
    """Has the given attributes, and loads a sample by `load(self, index)`."""

    def __init__(self, length, load, **attributes):
        vars(self).update(attributes, length=length, load=load, calls=0)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.calls += 1
        return self.load(self, index)


class Wrapper(data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


def load_listed(dataset, index):
    return checksum(dataset.paths[index])


def load_noisily(dataset, index):
    return load_listed(dataset, index), torch.rand(()), np.random.rand(), random.random()


SHARED_GENERATOR = random.Random()


class Batches(data.Sampler):
    """A batch sampler whose state lies in itself, in a global and in all three generators."""

    def __init__(self, length):
        self.length, self.epoch = length, 0

    def __iter__(self):
        self.epoch += 1
        order = np.random.permutation(self.length)[torch.randperm(self.length)].tolist()
        random.shuffle(order)
        SHARED_GENERATOR.shuffle(order)
        size = 10 + self.epoch
        yield from (order[at:at + size] for at in range(0, self.length, size))


class Eager(Batches):
    def __iter__(self):
        return iter(list(super().__iter__()))


class Lazy(Batches):
    """Draws as it goes, from the generator that the training loop uses too."""

    def __iter__(self):
        for _ in range(self.length // 10):
            yield torch.randint(self.length, (10,)).tolist()


class Peeking(Batches):
    """Loads samples to choose its order."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        order = sorted(range(len(self.dataset)), key=lambda index: self.dataset[index][0])
        yield from ([index] for index in order)


class Endless(data.Sampler):
    def __init__(self, length):
        self.length = length

    def __iter__(self):
        generator = torch.Generator().manual_seed(5)
        while True:
            yield from torch.randperm(self.length, generator=generator).tolist()


class ItsOwnIterator(Batches):
    def __iter__(self):
        self.batches = list(super().__iter__())
        return self

    def __next__(self):
        if not self.batches:
            raise StopIteration
        return self.batches.pop()


class Announcing(Batches):
    """Tells persistent workers the epoch, through memory that a fork would share."""

    def __init__(self, dataset):
        super().__init__(len(dataset))
        self.dataset = dataset

    def __iter__(self):
        yield from super().__iter__()
        self.dataset.state["epoch"].value += 1


def counters(root):
    return json.loads(subprocess.check_output([os.environ["STRIDEFS"], "stats", "--json", root]))


def epochs(root, loader, count=1):
    """For each epoch, the share of the mount's reads that were foreseen, and how many it saw."""
    results = []
    for _ in range(count):
        before = counters(root)
        for _ in zip(range(SAMPLES // 16 + 50), loader):
            pass
        after = counters(root)
        reads = after["reads"] - before["reads"]
        results.append({"foreseen": (after["predicted_reads"] - before["predicted_reads"]) / reads,
                        "reads": reads})
    return results


def columns_announced(root, dataset):
    from stridefs_hook.feed import Feed

    return Feed(str(root), dataset, 0, 0).source.width()


def shuffled(dataset, workers=2, **options):
    return data.DataLoader(dataset, 16, shuffle=True, num_workers=workers, **options)


def file_cases(root, scratch):
    folder = image_folder(root)
    images = root / "images"
    (scratch / "link").symlink_to(images)
    os.chdir(scratch)

    def split():
        return data.random_split(folder, [SAMPLES, FILES - SAMPLES])[0]

    def listed(seed, prefix=images):
        paths = [os.path.join(prefix, name) for name in some_names(root, seed)]
        return Custom(SAMPLES, load_listed, paths=paths)

    def pairs(dataset, index):
        return [checksum(os.path.join(dataset.root, dataset.rows[index][key])) for key in "xy"]

    def by_number(dataset, index):
        number = dataset.numbers[index]
        return checksum(f"{root}/flat/sample_{number:05}.bin")

    def with_mask(dataset, index):
        mask = root / "masks" / f"{Path(dataset.paths[index]).stem}.png"
        return load_listed(dataset, index), checksum(mask)

    yield "split", shuffled(split())
    yield "split_without_workers", shuffled(split(), 0)
    yield "wrapped", shuffled(Wrapper(split()))
    yield "concatenated", shuffled(data.Subset(split() + split(), range(0, 2 * SAMPLES, 2)))
    yield "concatenated_lists", shuffled(data.Subset(listed(0) + listed(1), range(600, 1800)))
    weighted = data.WeightedRandomSampler(torch.rand(FILES), SAMPLES)
    yield "weighted", data.DataLoader(folder, 16, sampler=weighted, num_workers=2)
    yield "custom_batches", data.DataLoader(split(), batch_sampler=Batches(SAMPLES), num_workers=2)
    yield "endless", data.DataLoader(folder, 16, sampler=Endless(FILES), num_workers=2)
    yield "listed_order", data.DataLoader(listed(2), 16, num_workers=2)
    yield "relative_through_a_link", shuffled(listed(3, "link"))
    rows = [dict(x=x, y=y, unread=unread) for x, y, unread
            in zip(some_names(root, 4), some_names(root, 5), some_names(root, 6))]
    paired = Custom(SAMPLES, pairs, root=images, rows=rows)
    assert columns_announced(root, paired) == 3
    yield "two_columns", shuffled(paired)
    assert columns_announced(root, paired) == 2
    numbers = np.random.permutation(SAMPLES)
    yield "numbered", shuffled(Custom(SAMPLES, by_number, numbers=numbers))
    flat = random.sample(sorted(root.glob("flat/*")), SAMPLES)
    yield "derived_mask", shuffled(Custom(SAMPLES, with_mask, paths=flat))
    if sys.executable == os.environ["PYTHON_WITH_PANDAS"]:
        import pandas
        table = pandas.DataFrame({"label": 1, "name": some_names(root, 7)}, range(SAMPLES, 0, -1))
        yield "data_frame", shuffled(Custom(
            SAMPLES, lambda self, at: checksum(self.root / self.table.iloc[at, 1]),
            root=images, table=table))


def row_cases(root):
    def row(dataset, index):
        return zlib.crc32(dataset.array[index].tobytes())

    def opening(opener):
        def load(dataset, index):
            if dataset.file is None:
                dataset.file = opener(dataset.path)
            if isinstance(dataset.file, int):
                return zlib.crc32(os.pread(dataset.file, ROW_BYTES, 128 + ROW_BYTES * index))
            if isinstance(dataset.file, h5py.File):
                return zlib.crc32(dataset.file["x"][index].tobytes()), dataset.file["y"][index]
            return zlib.crc32(dataset.file[index].tobytes())
        return load

    def mapped(path):
        return np.load(path, mmap_mode="r")

    npy, hdf5 = root / "rows.npy", root / "rows.h5"
    yield "mapped_slice", shuffled(Custom(ROWS - 100, row, array=mapped(npy)[100:]))
    with h5py.File(hdf5) as file:
        yield "open_hdf5", shuffled(Custom(ROWS, row, array=file["x"]), 0)
    yield "lazily_mapped", shuffled(Custom(ROWS, opening(mapped), path=npy, file=None))
    yield "lazy_hdf5", shuffled(Custom(ROWS, opening(h5py.File), path=hdf5, file=None))
    yield "pread", shuffled(Custom(ROWS, opening(lambda _: os.open(npy, os.O_RDONLY)),
                                   path=None, file=None))


def foresee_rows(root, scratch):
    return {name: epochs(root, loader) for name, loader in row_cases(root)}


def foresee_files(root, scratch):
    results = {name: epochs(root, loader) for name, loader in file_cases(root, scratch)}
    hidden = [root / "images" / name for name in some_names(root, 8)]
    opaque = Custom(SAMPLES, lambda _, index: checksum(hidden[index]))
    listed = Custom(SAMPLES, load_listed, paths=hidden)
    results["persistent"] = epochs(root, shuffled(listed, persistent_workers=True), 2)
    misleading = Custom(SAMPLES, opaque.load, paths=hidden[::-1])
    results["misleading_list"] = epochs(root, shuffled(misleading), 2)

    results["its_own_iterator"] = epochs(root, data.DataLoader(
        listed, batch_sampler=ItsOwnIterator(SAMPLES), num_workers=1, persistent_workers=True), 2)

    labelled = Custom(SAMPLES, lambda self, index: (
        load_listed(self, index), checksum(root / "flat/sample_00000.bin")), paths=hidden)
    epochs(root, shuffled(labelled))
    assert columns_announced(root, labelled) == 1

    def with_a_random_other(dataset, index):
        return checksum(hidden[index]), checksum(root / "images" / random.choice(NAMES))

    triplets = Custom(SAMPLES, with_a_random_other)
    epochs(root, shuffled(triplets), 2)
    assert columns_announced(root, triplets) == 1
    return results


def load_scrambled(dataset, index):
    return checksum(dataset.paths[index * 7 % len(dataset)].decode()[::-1])


def started_afresh(root, scratch):
    """Without a dry run, only the workers can tell what these samples read."""
    paths = [str(root / "images" / name)[::-1].encode() for name in some_names(root, 9)]
    loader = shuffled(Custom(SAMPLES, load_scrambled, paths=paths), 1, persistent_workers=True,
                      multiprocessing_context=os.environ["START_METHOD"])
    with mock.patch("torch.cuda.is_initialized", return_value=True):
        custom = epochs(root, data.DataLoader(
            Custom(SAMPLES, load_listed, paths=[path.decode()[::-1] for path in paths]),
            batch_sampler=Batches(SAMPLES), num_workers=1,
            multiprocessing_context=os.environ["START_METHOD"]))
    return epochs(root, loader, 2) + custom


def sampler_cases(dataset):
    length = len(dataset)

    def generator():
        return torch.Generator().manual_seed(7)

    yield "sequential", dict(batch_size=8)
    yield "shuffle", dict(batch_size=8, shuffle=True, drop_last=True)
    yield "generator", dict(batch_size=8, shuffle=True, generator=generator())
    yield "unbatched", dict(batch_size=None, shuffle=True)
    samplers = {
        "replacement": data.RandomSampler(dataset, True, 100, generator()),
        "subset": data.SubsetRandomSampler(np.arange(0, length, 2)),
        "weighted": data.WeightedRandomSampler(range(1, length + 1), length),
        "distributed": data.DistributedSampler(dataset, 3, 1),
    }
    for name, sampler in samplers.items():
        yield name, dict(batch_size=8, sampler=sampler)
    for sampler in Batches(length), Eager(length), Lazy(length), Peeking(dataset):
        yield type(sampler).__name__, dict(batch_sampler=sampler)


def fingerprints(paths):
    """Everything that the hook must leave alone, for each sampler and setting of the workers."""
    results = {}
    for workers, persistent in (0, False), (2, False), (1, True):
        # A list of another type is found only by a dry run.
        listed = paths if persistent else collections.UserList(paths)
        dataset = Custom(len(paths), load_noisily, paths=listed)
        for name, options in sampler_cases(dataset):
            for seed in torch.manual_seed, np.random.seed, random.seed, SHARED_GENERATOR.seed:
                seed(11)
            loader = data.DataLoader(dataset, num_workers=workers, persistent_workers=persistent,
                                     worker_init_fn=np.random.seed, **options)
            seen = []
            for stop in 3, None:
                for step, batch in enumerate(loader):
                    seen.append([np.asarray(part).tolist() for part in batch])
                    seen.append([torch.rand(()).item(), np.random.rand(), random.random()])
                    if step == stop:
                        break
            states = [torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(),
                      random.getstate(), SHARED_GENERATOR.getstate(),
                      loader.generator and loader.generator.get_state().tolist()]
            results[f"{name}, {workers} workers, persistent={persistent}"] = [
                hashlib.sha1(pickle.dumps(item)).hexdigest() for item in (seen, states)
            ] + [dataset.calls]
    return results


def undisturbed(root, scratch):
    """As a notebook would use the hook."""
    import stridefs_hook

    paths = [root / "images" / name for name in some_names(root, 10)[:70]]
    results = {"without": fingerprints(paths)}
    control = Custom(SAMPLES, load_listed,
                     paths=[root / "images" / name for name in some_names(root, 11)])
    results["control_without"] = epochs(root, shuffled(control))
    stridefs_hook.install(root / "images")
    results["with"] = fingerprints(paths)
    results["control_with"] = epochs(root, shuffled(control))

    forks = []
    os.register_at_fork(before=lambda: forks.append(1))
    list(data.DataLoader(control, 600, shuffle=True))
    next(iter(data.DataLoader(control, batch_sampler=Batches(SAMPLES))))
    return {**results, "forks": len(forks)}


def manners(root, scratch):
    from stridefs_hook.mount import Mount

    dataset = Custom(FILES, index_only, paths=[f"{root}/images/{name}" for name in NAMES],
                     state={"epoch": multiprocessing.Value("i")})
    results = {}
    for shuffle in False, True:
        with mock.patch.object(Mount, "begin", autospec=True, side_effect=Mount.begin) as begin:
            next(iter(data.DataLoader(dataset, 16, shuffle=shuffle)))
        results[f"follows_disk, shuffle={shuffle}"] = begin.call_args_list[0].args[-1]

    def time_is_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGUSR1, time_is_up)
    with mock.patch.object(Mount, "append", lambda *_: signal.raise_signal(signal.SIGUSR1)):
        try:
            next(iter(shuffled(dataset, 0)))
        except TimeoutError:
            results["handler_was_heard"] = True

    list(data.DataLoader(dataset, batch_sampler=Announcing(dataset)))
    return {**results, "epoch": dataset.state["epoch"].value}


def sequels(root, scratch):
    """For each script, the epochs in which the mount's order had to begin anew."""
    from stridefs_hook.mount import Mount

    paths = [f"{root}/images/{name}" for name in some_names(root, 12)]
    dataset = Custom(SAMPLES, index_only, paths=paths)
    validation = data.DataLoader(range(4))
    distributed = data.DistributedSampler(dataset, 2, 0)
    scripts = {
        "plain": (shuffled(dataset, drop_last=True), lambda: None),
        "persistent": (shuffled(dataset, 1, persistent_workers=True), lambda: None),
        "generator": (shuffled(dataset, 0, generator=torch.Generator()), lambda: torch.rand(9)),
        "distributed": (data.DataLoader(dataset, 16, sampler=distributed),
                        lambda: distributed.set_epoch(distributed.epoch + 1)),
        "no set_epoch": (data.DataLoader(dataset, 16, sampler=distributed), lambda: None),
        "validation": (shuffled(dataset, 0), lambda: list(validation)),
        "dropout": (shuffled(dataset, 0), lambda: torch.rand(999)),
        "other files": (shuffled(dataset, 0), paths.reverse),
    }
    results = {}
    for name, (loader, between_epochs) in scripts.items():
        results[name] = []
        for epoch in range(4):
            with mock.patch.object(Mount, "begin", autospec=True, side_effect=Mount.begin) as begin:
                for batch in loader:
                    for index in batch.tolist():
                        checksum(paths[index])
            results[name] += [epoch] * any(call.args[3] for call in begin.call_args_list)
            between_epochs()

    # An order that runs through a small ring, and a dataset that leads back to its loader.
    def small_ring(*arguments):
        return min(real_begin(*arguments), 80)

    real_begin, cyclic = Mount.begin, Custom(SAMPLES + 1, index_only, paths=paths + paths[:1])
    cyclic.loader = shuffled(cyclic, 2)
    with mock.patch.object(Mount, "begin", small_ring):
        results["small ring"] = [len(list(cyclic.loader)) for _ in range(2)]
    cyclic = weakref.ref(cyclic)
    gc.collect()
    results["is freed"] = cyclic() is None

    with mock.patch.object(Mount, "report_steps", autospec=True) as report:
        for _ in zip(range(3), shuffled(dataset)):
            time.sleep(0.01)
    return {**results, "steps": [call.args[1:] for call in report.call_args_list]}


def index_only(dataset, index):
    return index


def extents(root, scratch):
    paths = [f"{root}/images/{name}" for name in NAMES]
    dataset = Custom(FILES, index_only, paths=paths)

    def order(loader):
        return [index for batch in loader for index in batch.tolist()]

    def seeded(seed, workers=0):
        torch.manual_seed(seed)
        loader = shuffled(dataset, workers)
        return [order(loader), order(loader), torch.rand(()).item()]

    def ranks(epoch, **options):
        samplers = [data.DistributedSampler(dataset, 7, rank, **options) for rank in range(7)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [order(data.DataLoader(dataset, 16, sampler=sampler)) for sampler in samplers]

    torch.manual_seed(1)
    for _ in range(4):  # an epoch draws one seed for its sampler, and one for its workers
        list(data.RandomSampler(dataset))
    results = {"next_random_number_with_exact_shuffle": torch.rand(()).item(),
               "seed_1": seeded(1), "seed_1_with_workers": seeded(1, 2), "seed_2": seeded(2),
               "ranks": [ranks(0), ranks(1)], "ranks_dropping": ranks(0, drop_last=True),
               "sequential": order(data.DataLoader(dataset, 16))}
    results["reading"] = epochs(root, shuffled(Custom(FILES, load_listed, paths=paths)))
    return results


def row_extents(root, scratch):
    dataset = Custom(ROWS, index_only, path=root / "rows.h5")
    return [index for batch in shuffled(dataset, 0) for index in batch.tolist()]


def distributed(root, scratch):
    torch.distributed.init_process_group("gloo")
    dataset = Custom(2 * SAMPLES, load_listed, paths=[
        root / "images" / name for name in random.Random(1).sample(NAMES, 2 * SAMPLES)])
    loader = data.DataLoader(dataset, 16, sampler=data.DistributedSampler(dataset), num_workers=1)
    torch.distributed.barrier()
    return epochs(root, loader)


def old_chunks(root, scratch, name="old.h5"):
    with h5py.File(root / name) as file:
        dataset = Custom(16, lambda self, index: self.file["x"][index], file=file)
        return len(list(data.DataLoader(dataset, 8, shuffle=True)))


def new_chunks(root, scratch):
    return old_chunks(root, scratch, "new.h5")


def main(commands):
    multiprocessing.set_start_method("fork")  # most of these datasets cannot be pickled
    torch.set_num_threads(1)
    output = Path(sys.argv[3])
    result = commands[sys.argv[1]](Path(sys.argv[2]), output.parent)
    if os.environ.get("RANK", "0") == "0":
        output.write_text(json.dumps(result))


if __name__ == "__main__":
    main(globals())
