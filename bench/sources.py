"""Puts a dataset or its image on one kind of storage, cold, and counts what is read from it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .datasets import Dataset
from .results import Row
from .session import Session
from .storage import Timing, slow_volume
from .system import load_into_page_cache
from .workspace import IMAGE_NAME, Packer

# "ram" is the model with no delay: a case warms it with a first epoch, or by preloading.
Storage = Literal["hard-disk", "network", "far-network", "ram", "local", "s3"]


@dataclass(frozen=True)
class Source:
    location: str
    restart_counting: Callable[[], None] = lambda: None
    add_counts: Callable[[Row], None] = lambda row: None
    busy_seconds: Callable[[], float] = lambda: 0
    s3_environment: dict[str, str] = field(default_factory=dict)


@contextmanager
def _modelled(session: Session, dataset: Dataset, packer: Packer | None,
              timing: Timing) -> Iterator[Source]:
    volume, folder = session.workspace.volume(dataset, packer), session.workspace.new_folder()
    load_into_page_cache(volume)  # the real disk must add nothing to the modelled one's time
    with slow_volume(volume, folder, timing) as model:
        starts = [model.counters()]

        def add_counts(row: Row) -> None:
            counted = model.counters().since(starts[-1])
            if timing != "none":
                row.requests, row.read_bytes = counted.requests, counted.bytes
                row.details["device_busy_seconds"] = counted.busy_ns / 1e9
            if timing == "hard-disk":
                row.seeks = counted.seeks

        yield Source(str(folder / IMAGE_NAME if packer else folder),
                     lambda: starts.append(model.counters()), add_counts,
                     lambda: model.counters().busy_ns / 1e9)


def _in_object_store(session: Session, dataset: Dataset, packer: Packer | None) -> Source:
    store = session.object_store

    def add_counts(row: Row) -> None:
        row.requests, row.read_bytes = len(store.proxy.requests), store.proxy.body_bytes

    return Source(store.upload(dataset, packer), store.proxy.requests.clear, add_counts,
                  s3_environment=store.environment)


def _on_local_disk(session: Session, dataset: Dataset, packer: Packer | None) -> Source:
    path = session.workspace.local_copy(dataset, packer)
    os.sync()
    # Nothing less makes inodes and folders cold on a file system that cannot be unmounted.
    Path("/proc/sys/vm/drop_caches").write_text("3")
    return Source(str(path))


def prepare(session: Session, dataset: Dataset, packer: Packer | None, storage: Storage) -> None:
    session.workspace.volume(dataset, packer)
    if storage == "local":
        session.workspace.local_copy(dataset, packer)
    if storage == "s3" and not session.prepare_only:
        session.object_store.upload(dataset, packer)


@contextmanager
def cold_source(session: Session, dataset: Dataset, packer: Packer | None,
                storage: Storage) -> Iterator[Source]:
    if storage == "s3":
        yield _in_object_store(session, dataset, packer)
    elif storage == "local":
        yield _on_local_disk(session, dataset, packer)
    else:
        with _modelled(session, dataset, packer, "none" if storage == "ram" else storage) as source:
            yield source
