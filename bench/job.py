"""What the harness asks of torch_side.loader, and what it gets back."""

from dataclasses import dataclass
from typing import Literal

Order = Literal["shuffle", "in-order", "distributed", "subset", "weighted", "csv", "unpredictable",
                "lightning", "trainer", "timm", "webdataset"]  # the last four shuffle in their ways


@dataclass(frozen=True)
class Job:
    """One training process's DataLoader."""

    kind: str
    root: str
    manifest: str
    cgroup_members_file: str
    report_file: str
    order: Order
    workers: int
    epochs: int
    decode: bool = False
    rank: int = 0
    ranks: int = 1
    sample_seconds: float = 0  # stop reading after this long, unless it is 0
    stat_first: bool = False
    batch_size: int = 64
    step_seconds: float = 0  # the trainer sleeps for this long after each batch


@dataclass(frozen=True)
class EpochReport:
    """Times are from time.monotonic(), which all processes share."""

    started: float
    first_batch: float
    ended: float
    length: int
    fingerprints: list[int]
    steps: list[tuple[float, float]]  # the beginning and the end of each
