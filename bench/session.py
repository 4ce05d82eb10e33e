"""What the cases share while the benchmark runs."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

from .datasets import Dataset
from .loader_process import Loader, start_loader
from .object_store import ObjectStore
from .results import Row, number
from .system import STRIDEFS, bytes_reclaimed_unasked, is_quiet
from .workspace import Workspace

QUICK_FACTOR = 10


class Session:
    def __init__(self, workspace: Workspace, cleanup: ExitStack, *, quick: bool, run_peers: bool,
                 prepare_only: bool) -> None:
        self.workspace = workspace
        self.quick = quick
        self.run_peers = run_peers
        self.prepare_only = prepare_only
        self.run_number = 0
        self.program = STRIDEFS  # the build that is being measured
        self.sample_seconds = 2.0 if quick else 8.0
        self._cleanup = cleanup
        self._rows: dict[object, Row] = {}

    @cached_property
    def loader(self) -> Loader:
        return self._cleanup.enter_context(start_loader())

    @cached_property
    def object_store(self) -> ObjectStore:
        return ObjectStore(self.workspace, self._cleanup)

    def scaled(self, count: int) -> int:
        return count // QUICK_FACTOR if self.quick else count

    def dataset(self, dataset: Dataset) -> Dataset:
        return replace(dataset, count=self.scaled(dataset.count))

    def measure(self, label: str, key: object, prepare: Callable[[], object],
                perform: Callable[[], Row], *, peer: bool) -> Row:
        """Performs each `key` once in a run, and for each build unless it is a peer's."""
        if peer and not self.run_peers:
            return Row(label, is_peer=True)
        name = self.run_number, None if peer else self.program, repr(key)
        if name not in self._rows:
            prepare()
            self._rows[name] = Row(label) if self.prepare_only else self._perform(label, perform)
        return replace(self._rows[name], label=label, is_peer=peer)

    def _perform(self, label: str, perform: Callable[[], Row]) -> Row:
        quiet_before, reclaimed = self.quick or is_quiet(), bytes_reclaimed_unasked()
        row = perform()
        row.details["reclaimed_bytes"] = bytes_reclaimed_unasked() - reclaimed
        row.machine_was_busy = not (quiet_before and (self.quick or is_quiet()))
        print(f"  {label}", "" if math.isnan(row.rate) else f"at {number(row.rate)}/s",
              file=sys.stderr)
        return row
