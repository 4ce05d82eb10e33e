"""The harness's end of torch_side.loader."""

import json
import os
import select
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .job import EpochReport, Job, Order
from .system import PYTHON, SOURCE_DIR, Failure, python_command

PATIENCE_SECONDS = 900
TICK_SECONDS = 0.5


def read_reports(jobs: Sequence[Job]) -> list[list[EpochReport]]:
    return [[EpochReport(**fields) for fields in json.loads(Path(job.report_file).read_text())]
            for job in jobs]


class Loader:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.torch_version: str = self._answer(lambda: None)

    def _answer(self, tick: Callable[[], None]) -> Any:
        assert self._process.stdout
        for _ in range(int(PATIENCE_SECONDS / TICK_SECONDS)):
            if select.select([self._process.stdout], [], [], TICK_SECONDS)[0]:
                if line := self._process.stdout.readline():
                    return json.loads(line)
                raise Failure(f"the loader has ended. Does {PYTHON} have torch, torchvision, h5py "
                              "and the case's framework? PYTHON selects another interpreter")
            tick()
        os.killpg(self._process.pid, signal.SIGKILL)
        raise Failure(f"the loader did not finish in {PATIENCE_SECONDS} s")

    def import_for(self, order: Order) -> None:
        print(json.dumps(order), file=self._process.stdin, flush=True)
        self._answer(lambda: None)

    def run(self, jobs: Sequence[Job],
            tick: Callable[[], None] = lambda: None) -> list[list[EpochReport]]:
        """Runs the jobs at once, calling `tick` now and then. Gives each job's epochs."""
        print(json.dumps([vars(job) for job in jobs]), file=self._process.stdin, flush=True)
        if any(statuses := self._answer(tick)):
            raise Failure(f"the training processes ended with the statuses {statuses}")
        return read_reports(jobs)


@contextmanager
def start_loader(*launcher: object) -> Iterator[Loader]:
    """Returns once PyTorch is imported. `launcher` goes before the interpreter's command line."""
    with subprocess.Popen([*map(str, launcher), *python_command("loader")], cwd=SOURCE_DIR,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                          start_new_session=True) as process:
        try:
            yield Loader(process)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
