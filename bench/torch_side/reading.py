"""Reading a sample, and noting what an epoch has read and when."""

import io
import math
import multiprocessing
import time
from typing import Any

from PIL import Image

from ..job import EpochReport, Job
from ..manifest import fingerprint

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


class Recorder:
    def __init__(self, job: Job, deadline: Deadline) -> None:
        self.job, self.deadline = job, deadline
        self.started = self.first_batch = self.ended = time.monotonic()
        self.fingerprints: list[int] = []
        self.steps: list[tuple[float, float]] = []
        self.empty_batches = 0

    def workers_have_started(self) -> None:
        """That happens once, and is no part of a sampled rate."""
        if self.job.sample_seconds:
            self.started = time.monotonic()
            self.deadline.shared.value = self.started + self.job.sample_seconds

    def take(self, batch: Any) -> bool:
        """False once a sampled run is over."""
        read = [value for value in batch.tolist() if value != NOT_READ]
        if read:
            self.ended = time.monotonic()
            self.first_batch = self.first_batch if self.fingerprints else self.ended
            self.fingerprints += read
        if read and self.job.step_seconds:
            time.sleep(self.job.step_seconds * len(read) / self.job.batch_size)
            self.steps.append((self.ended, time.monotonic()))
            self.ended = self.steps[-1][1]
        self.empty_batches = 0 if read else self.empty_batches + 1
        return self.empty_batches <= self.job.workers

    def take_all(self, loader: Any, length: int = 0) -> EpochReport:
        batches = iter(loader)
        self.workers_have_started()
        for batch, _ in batches:
            if not self.take(batch):
                break
        return self.report(length or len(loader.sampler))

    def report(self, length: int) -> EpochReport:
        return EpochReport(self.started, self.first_batch, self.ended, length, self.fingerprints,
                           self.steps)
