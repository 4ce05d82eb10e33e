"""A trainer that takes time for each batch. What counts is the share of the time it is busy."""

from dataclasses import replace

from ..contenders import LOOSE, OURS, OURS_HOOKED, S3FS, WEBDATASET, Contender
from ..datasets import LARGE_PHOTOS, MANY_PHOTOS, PHOTOS
from ..epoch import Setup, as_shards, epoch, stat
from ..results import UNKNOWN, Figure, Outcome, Row, at_least, at_most
from ..session import Session
from ..sources import Storage
from .beyond import QUARTER

Steps = list[tuple[float, float]]
# Each with the trainer's pace, and the usual way to see it as a folder.
PEER_STORAGE: list[tuple[str, Storage, float, Contender]] = [
    ("hard disk", "hard-disk", 400, LOOSE), ("object store", "s3", 1000, S3FS)]


def steps_of(row: Row, first_epoch: int = 0) -> Steps:
    """The beginning and end of each, counted from the mount, or from the epoch before."""
    epochs: list[Steps] = row.details.get("steps", [])
    start = epochs[first_epoch - 1][-1][1] if epochs and first_epoch else 0
    return [(began - start, ended - start) for steps in epochs[first_epoch:]
            for began, ended in steps]


def busy_percent(steps: Steps, start: float = 0, seconds: float | None = None) -> float:
    if not steps:
        return UNKNOWN
    end = start + seconds if seconds else steps[-1][1]
    busy = sum(max(min(ended, end) - max(began, start), 0) for began, ended in steps)
    return 100 * busy / (end - start)


def worst_busy_percent(steps: Steps, seconds: float) -> float:
    """Over any stretch of that length. The worst begins where a wait does."""
    starts = [0, *(ended for _, ended in steps if ended + seconds <= steps[-1][1])]
    return min(busy_percent(steps, start, seconds) for start in starts)


def longest_wait(steps: Steps) -> float:
    ends = [0, *(ended for _, ended in steps)]
    return max((began - ended for (began, _), ended in zip(steps, ends)), default=UNKNOWN)


def slow_trainer(session: Session) -> Outcome:
    """100 JPEGs a second, which loose files sustain; 40,000 on a hard disk, a quarter in memory."""
    minute = session.scaled(60)
    setup = Setup(MANY_PHOTOS, memory_share=QUARTER, pace=100, stop_seconds=1.5 * minute)
    loose = epoch(session, replace(setup, stop_seconds=minute), LOOSE)
    outcome = Outcome([loose], [])
    for contender, label in (OURS, "plain mount"), (OURS_HOOKED, "`run`"):
        outcome.rows.append(ours := epoch(session, setup, contender))
        outcome.figures += [
            at_least(0.97, f"{label}, worst minute against loose files",
                     worst_busy_percent(steps_of(ours), minute)
                     / worst_busy_percent(steps_of(loose), minute)),
            at_most(2, f"{label}, longest wait", longest_wait(steps_of(ours)), " s")]
    return outcome


def fast_trainer(session: Session) -> Outcome:
    """400 JPEGs a second, from the second epoch on; 10,000 on a hard disk, a quarter in memory."""
    setup = Setup(PHOTOS, memory_share=QUARTER, pace=400, epochs=3)
    rows = [epoch(session, setup, OURS_HOOKED),
            epoch(session, replace(setup, order="distributed"), OURS)]
    return Outcome(rows, [
        at_least(95, f"{label}, busy", busy_percent(steps_of(row, 1)), "%")
        for row, label in zip(rows, ("`run`", "plain mount with DistributedSampler"))])


def utilisation(session: Session) -> Outcome:
    """A trainer's second epoch, beside the peers; 10,000 JPEGs, a quarter in memory."""
    outcome = Outcome([], [])
    for label, storage, pace, folder in PEER_STORAGE:
        setup = Setup(PHOTOS, storage, memory_share=QUARTER, pace=pace, epochs=2)
        ours = epoch(session, setup, OURS_HOOKED, label)
        shards = epoch(session, as_shards(setup), WEBDATASET, label)
        # Whole epochs would take many minutes. A trainer could only slow it down.
        plain = epoch(session, Setup(PHOTOS, storage), folder, label)
        outcome.rows += ours, shards, plain
        outcome.figures += [
            at_least(95, f"{label}, `run`", busy_percent(steps_of(ours, 1)), "%"),
            Figure(f"{label}, WebDataset", busy_percent(steps_of(shards, 1)), "%"),
            Figure(f"{label}, {folder.label}", 100 * min(plain.rate / pace, 1), "%")]
    return outcome


def retinanet_shaped(session: Session) -> Outcome:
    """Two epochs of 10,000 JPEGs of 323 KB in the object store, under `run`; a fifth in memory."""
    ours = epoch(session, Setup(LARGE_PHOTOS, "s3", batch_size=24, pace=24 / 0.04755,
                                memory_share=0.2, epochs=2), OURS_HOOKED)
    return Outcome([ours], [
        at_least(90, "busy, with the mount and the first epoch", busy_percent(steps_of(ours)), "%"),
        Figure("the daemon's processor time for a file",
               1000 * ours.detail("daemon_seconds") / stat(ours, "opens"), " ms")])


CASES = [slow_trainer, fast_trainer, utilisation, retinanet_shaped]
