"""What the cases of one run of the benchmark share."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

from . import results
from .datasets import Dataset
from .loader_process import Loader, start_loader
from .object_store import ObjectStore
from .results import Outcome, Run
from .system import MIB, PYTHON, bytes_reclaimed_unasked, is_quiet
from .workspace import Workspace

QUICK_FACTOR = 10
HARMLESS_RECLAIM_BYTES = 100 * MIB


class Session:
    def __init__(self, workspace: Workspace, cleanup: ExitStack, *, quick: bool, run_peers: bool,
                 prepare_only: bool, retries: int) -> None:
        self.workspace = workspace
        self.quick = quick
        self.run_peers = run_peers
        self.prepare_only = prepare_only
        self.retries = retries
        self.sample_seconds = 2.0 if quick else 8.0
        self._cleanup = cleanup
        self._runs: dict[str, Run] = {}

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
                perform: Callable[[], Run], *, peer: bool) -> Run:
        """Performs each `key` once in a run. A peer that is not to run gives its last figures."""
        name, peers_file = f"{PYTHON} {key!r}", self.workspace.folder / "peers.json"
        if peer and not self.run_peers:
            earlier = results.load(peers_file).get(name)
            return (replace(earlier.runs[0], label=label, from_earlier_run=True) if earlier
                    else Run(label))
        if name not in self._runs:
            prepare()
            self._runs[name] = Run(label) if self.prepare_only else self._perform(label, perform)
            if peer and not math.isnan(self._runs[name].seconds):
                results.merge(peers_file, name, Outcome([self._runs[name]], []))
        return replace(self._runs[name], label=label)

    def _perform(self, label: str, perform: Callable[[], Run]) -> Run:
        for _ in range(1 + self.retries):
            quiet_before, reclaimed = self.quick or is_quiet(), bytes_reclaimed_unasked()
            run = perform()
            run.details["reclaimed_bytes"] = bytes_reclaimed_unasked() - reclaimed
            if run.details["reclaimed_bytes"] < HARMLESS_RECLAIM_BYTES:
                break
        run.machine_was_busy = not (quiet_before and (self.quick or is_quiet()))
        print(f"  {label}", "" if math.isnan(run.rate) else f"at {results.number(run.rate)}/s",
              file=sys.stderr)
        return run
