"""Imports PyTorch once, and then forks a training process for each job that it is sent.

A line of input is a JSON list of jobs to run at once; the answer is a list of their exit statuses.
"""

import io
import json
import math
import multiprocessing
import os
import random
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy
import torch
from PIL import Image
from torch.utils import data
from torchvision.datasets import ImageFolder

from ..job import EpochReport, Job
from ..manifest import fingerprint, read_manifest

NOT_READ = 0


class Deadline:
    """The end of a sampled run. Workers share it, and stop in the middle of their batches."""

    def __init__(self) -> None:
        self.shared = multiprocessing.RawValue("d", math.inf)

    def has_passed(self) -> bool:
        return bool(time.monotonic() > self.shared.value)


class FileReader:
    def __init__(self, job: Job, deadline: Deadline) -> None:
        self.name_start = len(job.root) + 1
        self.decode = job.decode
        self.deadline = deadline

    def __call__(self, path: str) -> int:
        if self.deadline.has_passed():
            return NOT_READ
        with open(path, "rb") as file:
            content = file.read()
        if self.decode:
            Image.open(io.BytesIO(content)).convert("RGB")
        return fingerprint(path[self.name_start:], content)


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


def read_epoch(job: Job, loader: Any, deadline: Deadline) -> EpochReport:
    started = first_batch = ended = time.monotonic()
    batches = iter(loader)
    if job.sample_seconds:  # starting the workers happens once, and is no part of the rate
        started = time.monotonic()
        deadline.shared.value = started + job.sample_seconds
    fingerprints: list[int] = []
    steps: list[tuple[float, float]] = []
    empty_batches = 0
    for batch, _ in batches:
        read = [value for value in batch.tolist() if value != NOT_READ]
        if read:
            ended = time.monotonic()
            first_batch = first_batch if fingerprints else ended
            fingerprints += read
        if read and job.step_seconds:
            time.sleep(job.step_seconds * len(read) / job.batch_size)
            steps.append((ended, ended := time.monotonic()))
        empty_batches = 0 if read else empty_batches + 1
        if empty_batches > job.workers:
            break
    return EpochReport(started, first_batch, ended, len(loader.sampler), fingerprints, steps)


def train(job: Job) -> None:
    Path(job.cgroup_members_file).write_text(str(os.getpid()))
    torch.seed()  # as unseeded as a new process
    deadline = Deadline()
    dataset = open_dataset(job, deadline)
    if job.stat_first:
        for folder, _, names in os.walk(job.root):
            for name in sorted(names):
                os.stat(f"{folder}/{name}")
    loader = data.DataLoader(dataset, job.batch_size, num_workers=job.workers,
                             **order_options(job, dataset))
    reports = []
    for epoch in range(job.epochs):
        if job.order == "distributed":
            loader.sampler.set_epoch(epoch)
        reports.append(read_epoch(job, loader, deadline))
    Path(job.report_file).write_text(json.dumps([vars(report) for report in reports]))


def main() -> None:
    print(json.dumps(torch.__version__), flush=True)
    for line in sys.stdin:
        processes = [multiprocessing.Process(target=train, args=[Job(**fields)])
                     for fields in json.loads(line)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        print(json.dumps([process.exitcode for process in processes]), flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    multiprocessing.set_start_method("fork")
    main()
