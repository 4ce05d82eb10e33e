"""Real DataLoaders for test_inference.py. It runs under either PyTorch, and prints JSON.

    traces ROOT NAME...         the opens of each epoch of each named loader
    train SOURCE MOUNT PROGRAM  for some loaders, how the mount's batches and counts turned out
"""

import itertools
import json
import os
import subprocess
import sys
import time
import zlib

import torch
from torch.utils.data import DataLoader, DistributedSampler, random_split
from torchvision.datasets import ImageFolder

from shuffles import early_seed


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def plant_seed(seed):
    """Makes an unseeded shuffle=True draw `seed`, so that its search is short."""
    class Planted(torch.Generator):
        def manual_seed(self, _):
            return super().manual_seed(seed)

    class Torch:
        Generator = Planted

        def __getattr__(self, name):
            return getattr(torch, name)

    torch.utils.data.sampler.torch = Torch()


def unseeded(dataset, **options):
    loader = DataLoader(dataset, shuffle=True, **options)
    for number in range(2):
        plant_seed(early_seed(len(dataset), number))
        yield loader
    torch.utils.data.sampler.torch = torch


def distributed(dataset, **options):
    sampler = DistributedSampler(dataset, num_replicas=2, rank=1, seed=5)
    loader = DataLoader(dataset, sampler=sampler, **options)
    for number in range(2):
        sampler.set_epoch(number)
        yield loader


def with_generator(dataset, **options):
    return [DataLoader(dataset, shuffle=True, generator=seeded(1234), **options)] * 2


def seeded_script(dataset, **options):
    torch.manual_seed(42)
    torch.nn.Linear(20, 20)
    return [DataLoader(dataset, shuffle=True, **options)] * 2


def split(dataset, **options):
    train, validation = random_split(dataset, [0.8, 0.2], generator=seeded(42))
    yield from unseeded(train, **options)
    yield DataLoader(validation, **options)


WORKERS = {"batch_size": 32, "num_workers": 2}
LOADERS = {
    "unseeded": lambda dataset: unseeded(dataset, **WORKERS),
    "small_batches": lambda dataset: unseeded(dataset, batch_size=8, num_workers=2),
    "no_workers": lambda dataset: unseeded(dataset, batch_size=50, drop_last=True),
    "persistent": lambda dataset: unseeded(dataset, persistent_workers=True, drop_last=True,
                                           **WORKERS),
    "generator": lambda dataset: with_generator(dataset, **WORKERS),
    "persistent_generator": lambda dataset: with_generator(dataset, persistent_workers=True,
                                                           **WORKERS),
    "seeded_script": lambda dataset: seeded_script(dataset, **WORKERS),
    "distributed": lambda dataset: distributed(dataset, **WORKERS),
    "split": lambda dataset: split(dataset, **WORKERS),
}


def traces(root, *names):
    def note(path):
        return f"{os.getpid()} {os.getppid()} {os.path.relpath(path, root)}"

    dataset = ImageFolder(f"{root}/train", loader=note)
    return {name: [[line for lines, _ in loader for line in lines]
                   for loader in LOADERS[name](dataset)] for name in names}


def checksum(path):
    with open(path, "rb") as file:
        return zlib.crc32(file.read())


def train(source, mount, program):
    def stats():
        return json.loads(subprocess.check_output([program, "stats", "--json", mount]))

    def active():
        return [loader["predictor"] for loader in stats()["loaders"] if loader["active"]]

    def run(loader):
        """Slows down while a search is overdue, so that a busy machine does not outrun it."""
        before, batches, predictors = stats(), [], []
        awaited = "distributed" if hasattr(loader.sampler, "set_epoch") else "shuffle"
        for checksums, labels in loader:
            batches.append((checksums.tolist(), labels.tolist()))
            if awaited not in predictors and len(batches) % 4 == 0:
                predictors = active()
                time.sleep(1 if len(batches) * loader.batch_size > 1000 else 0)
        after = stats()
        return batches, {"predictors": predictors, **{
            key: after[key] - before[key] for key in ("reads", "predicted_reads")}}

    def first(count, name, root):
        return itertools.islice(LOADERS[name](ImageFolder(f"{root}/train", loader=checksum)), count)

    results = {}
    for name, count in [("persistent_generator", 2), ("distributed", 2), ("small_batches", 1)]:
        expected = [[(checksums.tolist(), labels.tolist()) for checksums, labels in loader]
                    for loader in first(count, name, source)]
        results[name] = [{"same_batches": batches == wanted, **counts} for wanted, (batches, counts)
                         in zip(expected, map(run, first(count, name, mount)))]
    return results


if __name__ == "__main__":
    json.dump({"traces": traces, "train": train}[sys.argv[1]](*sys.argv[2:]), sys.stdout)
