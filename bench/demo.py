"""scripts/demo: the benchmark's first case in small, with no library but Python's own."""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from .storage import STREAMING_BYTES_PER_SECOND, new_volume, slow_file, slow_volume
from .system import STRIDEFS, Failure, run, unmount

MEAN_FILE_BYTES = 117_000
CLASSES, WORKERS, BATCH_FILES = 10, 2, 64
# Blocked and polled, here and in each child, so that none can cut a mount or its undoing in two.
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

Checksums = dict[str, int]


class Unavailable(Exception):
    """This machine or user cannot have the hard disk model."""


def stop_if_asked() -> None:
    if signal.sigpending() & STOP_SIGNALS:
        raise KeyboardInterrupt


def make_dataset(folder: Path, count: int) -> Checksums:
    chance, checksums = random.Random(0), {}
    for number in range(count):
        stop_if_asked()
        name = f"class{number * CLASSES // count}/{number:06}.jpg"
        data = chance.randbytes(int(MEAN_FILE_BYTES * chance.uniform(0.5, 1.5)))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        checksums[name] = zlib.crc32(data)
    return checksums


def read_epoch(root: Path, checksums: Checksums) -> None:
    """Lists the files, shuffles them and has workers read them in batches, as a DataLoader does."""
    def read_batch(batch: list[str]) -> None:
        for name in batch:
            stop_if_asked()
            if zlib.crc32((root / name).read_bytes()) != checksums[name]:
                raise Failure(f"{root / name} has the wrong bytes")

    names = [f"{folder}/{name}" for folder in os.listdir(root)
             for name in os.listdir(root / folder)]
    if sorted(names) != sorted(checksums):
        raise Failure(f"{root} lists other files than were made")
    random.shuffle(names)
    with ThreadPoolExecutor(WORKERS) as workers:
        list(workers.map(read_batch, (names[first:first + BATCH_FILES]
                                      for first in range(0, len(names), BATCH_FILES))))


def time_loose_files(work: Path, checksums: Checksums) -> tuple[float, int]:
    """Gives the seconds and the seeks, like time_stridefs()."""
    volume, folder = work / "volume", work / "loose"
    with ExitStack() as stack:
        try:
            with new_volume(volume, folder, 2 * MEAN_FILE_BYTES * len(checksums), len(checksums)):
                run("cp", "--recursive", f"{work}/dataset/.", folder)
            disk = stack.enter_context(slow_volume(volume, folder))
        except Failure as failure:
            cause = str(failure).splitlines()[0].rpartition(": ")[2]
            raise Unavailable(f"it needs root, a loop device and FUSE ({cause})") from None
        start = time.monotonic()
        read_epoch(folder, checksums)
        seconds, seeks = time.monotonic() - start, disk.counters().seeks
    return seconds, seeks


def time_stridefs(work: Path, checksums: Checksums) -> tuple[float, int]:
    folder = work / "mount"
    folder.mkdir()
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(slow_file(work / "dataset.sqfs", work / "disk"))
        except Failure:  # libfuse has said why
            raise Unavailable("it needs FUSE") from None
        start = time.monotonic()
        stack.callback(unmount, folder)
        run("env", "XDG_CONFIG_HOME=/nonexistent", STRIDEFS, "mount", disk.path, folder)
        read_epoch(folder, checksums)
        seconds, seeks = time.monotonic() - start, disk.counters().seeks
    return seconds, seeks


def demonstrate(work: Path, count: int) -> None:
    print(f"Making {count:,} files of about {MEAN_FILE_BYTES // 1000} KB, and packing them")
    checksums = make_dataset(work / "dataset", count)
    run(STRIDEFS, "pack", work / "dataset", work / "dataset.sqfs")

    print(f"Reading a cold shuffled epoch with {WORKERS} workers, from a model of a hard disk "
          f"({STREAMING_BYTES_PER_SECOND / 1e6:.0f} MB/s, 8 ms a seek)\n")
    seconds = {}
    for label, time_epoch in ("loose files", time_loose_files), ("stridefs", time_stridefs):
        stop_if_asked()
        try:
            seconds[label], seeks = time_epoch(work, checksums)
            print(f"  {label:12}{count / seconds[label]:7,.0f} files/s {seconds[label]:6.1f} s "
                  f"{seeks:7,} seeks")
        except Unavailable as reason:
            print(f"  {label:12}left out: {reason}")

    if len(seconds) == 2:
        print(f"\nstridefs read at {seconds['loose files'] / seconds['stridefs']:.1f} times the "
              "rate of loose files, its mount included. Every byte was right.")
    elif "stridefs" not in seconds:
        run(STRIDEFS, "extract", work / "dataset.sqfs", work / "extracted")
        read_epoch(work / "extracted", checksums)
        print("\nThe image was extracted instead. Every byte was right.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo")
    parser.add_argument("files", type=int, nargs="?", default=3000, metavar="FILES",
                        help="how many to make (default: %(default)s)")
    count = parser.parse_args().files
    if not 1 <= count <= 100_000:
        parser.error("FILES must be from 1 to 100,000")
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with tempfile.TemporaryDirectory(prefix="stridefs-demo-") as work:
            demonstrate(Path(work), count)
    except KeyboardInterrupt:
        return 130
    except (Failure, OSError) as failure:
        print(f"demo: {failure}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
