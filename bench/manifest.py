"""The list of a dataset's samples, against which every contender's reads are checked."""

import csv
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Sample(NamedTuple):
    name: str
    size: int
    fingerprint: int


def fingerprint(name: str, data: bytes | memoryview) -> int:
    """Covers the name, the length and eight bytes or more of every page. Never 0.

    Summing every byte would cost more than a warm read does, and so hide the differences.
    """
    step = min(509, len(data) // 128 | 1)
    return len(data) + 1 << 32 | zlib.crc32(bytes(data[::step]), zlib.crc32(name.encode()))


def write_manifest(path: Path, samples: Iterable[Sample]) -> None:
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(samples)


def read_manifest(path: Path) -> list[Sample]:
    with open(path, newline="") as file:
        return [Sample(name, int(size), int(value)) for name, size, value in csv.reader(file)]
