"""Times a real DataLoader over one contender, and checks what it read."""

import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import sources
from .cgroup import memory_cgroup
from .contenders import LOOSE, Contender, Site, Stridefs, stats
from .datasets import Dataset
from .job import EpochReport, Job, Order
from .loader_process import Loader, start_loader
from .results import UNKNOWN, Figure, Row
from .session import Session
from .storage import STREAMING_BYTES_PER_SECOND
from .system import MIB, Failure, processor_seconds, run

MIN_BUDGET_BYTES = 64 * MIB
# What a process of the loader may add to the memory limit. They are forked, and share PyTorch.
PROCESS_ALLOWANCE_BYTES = 64 * MIB


@dataclass(frozen=True)
class Setup:
    """Everything about a measurement but the contender."""

    dataset: Dataset
    storage: sources.Storage = "hard-disk"
    order: Order = "shuffle"
    workers: int = 2
    batch_size: int = 64
    pace: float | None = None  # the samples a second that the trainer could take
    stop_seconds: float = 0  # everyone reads for only this long, unless it is 0
    ranks: int = 1
    mount_per_rank: bool = False
    decode: bool = False
    memory_share: float | None = None  # of the data: our budget, and the base of everyone's limit
    preloaded_share: float = 0  # of the data: in the page cache before the clock starts
    epochs: int = 1  # of several, the first is not timed and the median of the rest counts
    watch: bool = False  # ask for our stats twice a second


def streaming_rate(session: Session, setup: Setup) -> float:
    """Samples a second, if the hard disk model never had to seek."""
    dataset = session.dataset(setup.dataset)
    return STREAMING_BYTES_PER_SECOND * dataset.count / session.workspace.data_bytes(dataset)


def as_shards(setup: Setup) -> Setup:
    """For WebDataset, which gets one worker on a hard disk: two would seek between shards."""
    return replace(setup, order="webdataset",
                   workers=1 if setup.storage == "hard-disk" else setup.workers)


def disk_limit(session: Session, setup: Setup, row: Row) -> Figure:
    return Figure("the same if only the time of the disk's requests counted",
                  row.items / row.detail("device_busy_seconds") / streaming_rate(session, setup))


def check_data(expected: set[int], order: Order, reports: list[EpochReport], whole: bool) -> None:
    """`reports` are those of all ranks for one epoch."""
    read = [value for report in reports for value in report.fingerprints]
    if not read or not expected.issuperset(read):
        raise Failure(f"{len(set(read) - expected)} of {len(read)} samples had the wrong bytes")
    if order != "weighted" and len(set(read)) < len(read):
        raise Failure("a sample came twice in an epoch")
    shorter = {"subset": len(expected) * 9 // 10, "timm": reports[0].length}
    if whole and len(read) != shorter.get(order, len(expected)):
        raise Failure(f"an epoch gave {len(read)} of {len(expected)} samples")


def timing(start: float, epochs: list[list[EpochReport]]) -> Row:
    """A sampled run pays for its start once, and goes on at the rate that it had."""
    def span(reports: list[EpochReport]) -> tuple[float, float]:
        return min(each.started for each in reports), max(each.ended for each in reports)

    items = sum(report.length for report in epochs[0])
    if len(epochs) > 1:
        durations = [ended - started for started, ended in map(span, epochs)]
        return Row("", items, statistics.median(durations[1:]),
                   details={"epoch_seconds": durations})
    started, ended = span(epochs[0])
    read = sum(len(report.fingerprints) for report in epochs[0])
    if read < items:
        return Row("", items, started - start + (ended - started) * items / read, read)
    return Row("", items, ended - start,
               first_batch_seconds=max(report.first_batch for report in epochs[0]) - start)


def is_sampled(setup: Setup, contender: Contender) -> bool:
    return (contender.sampled and setup.epochs == 1 and not setup.pace
            and setup.storage not in ("ram", "local"))


class _Measurement:
    def __init__(self, session: Session, setup: Setup, contender: Contender) -> None:
        self.session, self.setup, self.contender = session, setup, contender
        self.samples = session.workspace.samples(setup.dataset)
        self.data_bytes = sum(sample.size for sample in self.samples)
        self.budget_bytes = setup.memory_share and max(int(setup.memory_share * self.data_bytes),
                                                       MIN_BUDGET_BYTES)
        self.mount_count = setup.ranks if setup.mount_per_rank else 1
        self.sampled = is_sampled(setup, contender)

    def limit_bytes(self) -> int | None:
        processes = self.setup.ranks * (1 + self.setup.workers)
        return (int(self.budget_bytes) * self.mount_count + processes * PROCESS_ALLOWANCE_BYTES
                if self.budget_bytes else None)

    def jobs(self, site: Site, roots: list[Path]) -> list[Job]:
        setup, workspace = self.setup, self.session.workspace
        # Inodes on ext4 are read in groups: a cost that falls early, and belongs to the start.
        stat_first = self.sampled and self.contender == LOOSE
        return [Job(setup.dataset.kind, str(roots[rank % len(roots)]),
                    str(workspace.manifest(setup.dataset)), str(site.cgroup.members_file),
                    f"{site.folder}.{rank}.json", setup.order, setup.workers, setup.epochs,
                    setup.decode, rank, setup.ranks,
                    setup.stop_seconds or self.session.sample_seconds * self.sampled, stat_first,
                    setup.batch_size, setup.batch_size / setup.pace if setup.pace else 0)
                for rank in range(setup.ranks)]

    def preload(self, site: Site) -> None:
        reader = 'tar --sort=name -cf - "$0"'
        if share := self.setup.preloaded_share:
            cut = f"head -c {int(share * self.data_bytes)}" if share < 1 else "cat"
            run(*site.cgroup.wrap("sh", "-c", f"{reader} | {cut} >/dev/null", site.source))

    def loader(self, stack: ExitStack, site: Site, source: sources.Source) -> tuple[Loader, float]:
        """Also gives the time to take off the clock: importing PyTorch, while the disk was idle."""
        if not isinstance(self.contender, Stridefs) or self.contender.run_options is None:
            return self.session.loader, 0
        before = time.monotonic() - source.busy_seconds()
        loader = stack.enter_context(start_loader(*self.contender.launcher(site)))
        loader.import_for(self.setup.order)
        return loader, time.monotonic() - source.busy_seconds() - before

    def perform(self) -> Row:
        session, setup, ours = self.session, self.setup, isinstance(self.contender, Stridefs)
        history: list[dict[str, Any]] = []
        with ExitStack() as stack:
            source = stack.enter_context(
                sources.cold_source(session, setup.dataset, self.contender.packer, setup.storage))
            cgroup = stack.enter_context(memory_cgroup(self.limit_bytes()))
            sites = [Site(source.location, session.workspace.new_folder(), cgroup, session.program,
                          int(self.budget_bytes or 0), source.s3_environment)
                     for _ in range(self.mount_count)]
            self.preload(sites[0])
            source.restart_counting()

            start = time.monotonic()
            roots = [stack.enter_context(self.contender.mount(site)) for site in sites]
            loader, pause = self.loader(stack, sites[0], source)
            by_rank = loader.run(self.jobs(sites[0], roots), lambda: history.append(stats(sites[0]))
                                 if ours and setup.watch else None)

            epochs = [list(reports) for reports in zip(*by_rank)]
            result = timing(start + pause, epochs)
            source.add_counts(result)
            result.resident_bytes = cgroup.peak_resident_bytes() or UNKNOWN
            result.details |= {"charged_bytes": cgroup.charged_bytes(),
                               "daemon_seconds": sum(map(processor_seconds, cgroup.members())),
                               "data_bytes": self.data_bytes}
            if setup.pace:
                result.details["steps"] = [[(began - start - pause, ended - start - pause)
                                            for began, ended in report.steps]
                                           for report in by_rank[0]]
            if ours:
                result.details["stats"] = [stats(site) for site in sites]
                result.details["history"] = [
                    {name: each[name] for name in ("wait_seconds", "predicted_reads")}
                    | {"time": each["time"] - start} for each in history]
        for reports in epochs if self.contender.is_checked else []:
            check_data({sample.fingerprint for sample in self.samples}, setup.order, reports,
                       not (self.sampled or setup.stop_seconds))
        return result


def epoch(session: Session, setup: Setup, contender: Contender, label: str = "") -> Row:
    """`label` tells apart the rows of one contender."""
    setup = replace(setup, dataset=session.dataset(setup.dataset))
    if contender == LOOSE and is_sampled(setup, contender) and not setup.preloaded_share:
        # A limit could only evict their inodes, which a whole epoch would bring back to stay.
        setup = replace(setup, memory_share=None)

    def prepare() -> None:
        sources.prepare(session, setup.dataset, contender.packer, setup.storage)
        if not session.prepare_only:
            session.loader.import_for(setup.order)  # before any clock starts

    return session.measure(f"{contender.label}, {label}" if label else contender.label,
                           (setup, contender), prepare,
                           lambda: _Measurement(session, setup, contender).perform(),
                           peer=not isinstance(contender, Stridefs))


def stat(result: Row, name: str, mount: int = 0) -> float:
    """One of our stats at the end of the run."""
    return float(result.details["stats"][mount][name]) if "stats" in result.details else UNKNOWN
