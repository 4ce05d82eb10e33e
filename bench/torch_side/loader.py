"""Imports PyTorch once, and then forks a training process for each job that it is sent.

A line of input is a JSON list of jobs to run at once; the answer is a list of their exit statuses.
Or it is the name of an order, and then what that needs is imported.
"""

import json
import multiprocessing
import os
import random
import sys
import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy
import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

from ..job import EpochReport, Job
from ..manifest import fingerprint, read_manifest
from .frameworks import FRAMEWORKS
from .reading import NOT_READ, Deadline, FileReader, Recorder


class ListedFiles:
    """Files in the order of a CSV's lines, which has nothing to do with their names."""

    def __init__(self, job: Job, read: FileReader) -> None:
        self.paths = [f"{job.root}/{sample.name}" for sample in read_manifest(Path(job.manifest))]
        random.shuffle(self.paths)
        self.read = read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[int, int]:
        return self.read(self.paths[index]), 0


class TensorPairs:
    def __init__(self, job: Job) -> None:
        self.root = job.root
        self.count = len(os.listdir(f"{job.root}/features"))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[int, int]:
        features, labels = (torch.load(f"{self.root}/{part}/{index}.pt").numpy().data
                            for part in ("features", "labels"))
        return fingerprint(str(fingerprint(str(index), labels)), features), 0


class Rows:
    def __init__(self, job: Job, deadline: Deadline) -> None:
        self.deadline = deadline
        self.rows = (h5py.File(f"{job.root}/rows.h5", "r")["rows"] if job.kind.endswith("hdf5")
                     else numpy.load(f"{job.root}/rows.npy", mmap_mode="r"))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[int, int]:
        if self.deadline.has_passed():
            return NOT_READ, 0
        return fingerprint(str(index), self.rows[index].tobytes()), 0


def open_dataset(job: Job, deadline: Deadline) -> Any:
    if job.kind == "tensor-pairs":
        return TensorPairs(job)
    if job.kind.endswith(("hdf5", "npy")):
        return Rows(job, deadline)
    read = FileReader(job, deadline)
    dataset = ListedFiles(job, read) if job.order == "csv" else ImageFolder(job.root, loader=read)
    if job.order == "subset":
        return data.Subset(dataset, random.sample(range(len(dataset)), len(dataset) * 9 // 10))
    return dataset


class UnpredictableSampler:
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Any:
        return iter(random.SystemRandom().sample(range(self.count), self.count))


def order_options(job: Job, dataset: Any) -> dict[str, Any]:
    if job.order == "distributed":
        return {"sampler": data.DistributedSampler(dataset, job.ranks, job.rank)}
    if job.order == "weighted":
        weights = [1 + label % 3 for label in dataset.targets]
        return {"sampler": data.WeightedRandomSampler(weights, len(dataset))}
    if job.order == "unpredictable":
        return {"sampler": UnpredictableSampler(len(dataset))}
    return {"shuffle": job.order != "in-order"}


def read_epochs(job: Job, deadline: Deadline) -> list[EpochReport]:
    if job.order in FRAMEWORKS:
        return [FRAMEWORKS[job.order]()(job, deadline) for _ in range(job.epochs)]
    dataset = open_dataset(job, deadline)
    loader = data.DataLoader(dataset, job.batch_size, num_workers=job.workers,
                             **order_options(job, dataset))
    reports = []
    for epoch in range(job.epochs):
        if job.order == "distributed":
            loader.sampler.set_epoch(epoch)
        reports.append(Recorder(job, deadline).take_all(loader))
    return reports


def train(job: Job) -> None:
    Path(job.cgroup_members_file).write_text(str(os.getpid()))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # frameworks print
    torch.seed()  # as unseeded as a new process
    if job.stat_first:
        for folder, _, names in os.walk(job.root):
            for name in sorted(names):
                os.stat(f"{folder}/{name}")
    reports = read_epochs(job, Deadline())
    Path(job.report_file).write_text(json.dumps([vars(report) for report in reports]))


def main() -> None:
    print(json.dumps(torch.__version__), flush=True)
    for request in map(json.loads, sys.stdin):
        if isinstance(request, str):
            if request in FRAMEWORKS:
                FRAMEWORKS[request]()
            request = []
        processes = [multiprocessing.Process(target=train, args=[Job(**fields)])
                     for fields in request]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        print(json.dumps([process.exitcode for process in processes]), flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    multiprocessing.set_start_method("fork")
    main()
