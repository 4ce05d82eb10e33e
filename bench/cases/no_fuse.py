"""`stridefs run` without FUSE, against the same with it."""

import statistics
import time
from dataclasses import replace

from ..contenders import LOOSE, Stridefs
from ..datasets import PHOTOS, THUMBNAILS
from ..epoch import Setup, epoch
from ..results import Figure, Outcome, Row, at_least, at_most
from ..session import Session
from ..system import PYTHON, run
from ..workspace import PACK
from .beyond import QUARTER
from .fits import WARM_DECODING

TRAPPED, WITH_FUSE = (Stridefs(label, settings=(setting,), run_options=(), mounted_by_run=True)
                      for label, setting in [("without FUSE", "fuse=no"), ("FUSE", "fuse=yes")])
IMPORTS = 7


def no_fuse(session: Session) -> Outcome:
    """Cold shuffled epochs under `stridefs run`, of 10,000 JPEGs of 117 KB or 100,000 of 10 KB."""
    setups = {"hard disk, fitting": Setup(PHOTOS),
              "hard disk, 10 KB, a quarter in memory": Setup(THUMBNAILS, memory_share=QUARTER),
              "object store, fitting": Setup(PHOTOS, "s3"),
              "object store, a quarter in memory": Setup(PHOTOS, "s3", memory_share=QUARTER)}
    pairs = {label: [epoch(session, setup, each, label) for each in (TRAPPED, WITH_FUSE)]
             for label, setup in setups.items()}
    return Outcome([row for pair in pairs.values() for row in pair], [
        at_least(0.9, f"{label}, against FUSE", trapped.rate / fuse.rate)
        for label, (trapped, fuse) in pairs.items()])


def import_rows(session: Session) -> list[Row]:
    """The two take turns, since the machine's speed drifts."""
    image = session.workspace.local_copy(session.dataset(PHOTOS), PACK)
    trapped = [session.program, "run", "-ofuse=no", image, session.workspace.new_folder(), "--"]
    launchers: list[list[object]] = [trapped, []]
    seconds: list[list[float]] = [[], []]
    for _ in range(1 if session.quick or session.prepare_only else IMPORTS):
        for launcher, times in zip(launchers, seconds):
            start = time.monotonic()
            run(*launcher, PYTHON, "-c", "import torch")
            times.append(time.monotonic() - start)
    return [Row(f"`import torch`, {label}", 1, statistics.median(times))
            for label, times in zip(["without FUSE", "alone"], seconds)]


def no_fuse_warm(session: Session) -> Outcome:
    """Warm epochs of the 10,000 JPEGs under `stridefs run`, and the start of Python."""
    trapped, loose = (epoch(session, WARM_DECODING, each, "decoding") for each in (TRAPPED, LOOSE))
    raw, raw_fuse = (epoch(session, replace(WARM_DECODING, decode=False), each, "reading only")
                     for each in (TRAPPED, WITH_FUSE))
    importing, alone = import_rows(session)
    return Outcome([trapped, loose, raw, raw_fuse, importing, alone], [
        at_least(0.9, "decoding, against ext4", trapped.rate / loose.rate),
        Figure("reading only, against FUSE", raw.rate / raw_fuse.rate),
        at_most(1.1, "the time of `import torch`", importing.seconds / alone.seconds)])


CASES = [no_fuse, no_fuse_warm]
