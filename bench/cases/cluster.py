"""Several machines that read one image in the object store model."""

import json
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..cgroup import memory_cgroup
from ..contenders import OURS_HOOKED, Site, stats
from ..datasets import PHOTOS
from ..epoch import check_data
from ..job import EpochReport, Job
from ..loader_process import PATIENCE_SECONDS, read_reports
from ..proxy import Fault, Request
from ..range_cache import range_cache
from ..results import Figure, Outcome, Row, at_least, at_most
from ..s3_server import free_ports
from ..session import Session
from ..sources import cold_source, prepare
from ..system import BUILD_DIR, PYTHON, SOURCE_DIR, Failure, run
from ..workspace import PACK
from .beyond import QUARTER

NODES = 4
THROTTLED_REQUESTS_PER_SECOND = 400
IMAGENET = 1_281_167, 117_000
CACHE_LINK_BYTES_PER_SECOND = 100 * 10**9 // 8


class Throttle:
    """A fault hook that refuses what exceeds a rate, with a tenth of a second's burst."""

    def __init__(self, requests_per_second: float) -> None:
        self.interval = 1 / requests_per_second
        self.next_time = 0.0
        self.refusals = 0
        self.lock = threading.Lock()

    def __call__(self, request: Request) -> Fault | None:
        with self.lock:
            now = time.monotonic()
            if self.next_time > now:
                self.refusals += 1
                return Fault.UNAVAILABLE
            self.next_time = max(self.next_time, now - 0.1) + self.interval
            return None


def torchrun(sites: list[Site], jobs: list[Job],
             tick: Callable[[], None]) -> list[list[EpochReport]]:
    """Each node runs its torchrun under `stridefs run`, which joins that node's mount."""
    jobs_file, [port] = Path(f"{sites[0].folder}.jobs"), free_ports(1)
    jobs_file.write_text(json.dumps([vars(job) for job in jobs]))
    nodes = [subprocess.Popen(list(map(str, [
        "timeout", PATIENCE_SECONDS, *OURS_HOOKED.launcher(site),
        "env", "GLOO_SOCKET_IFNAME=lo", "PYTHONDONTWRITEBYTECODE=1",
        PYTHON, "-m", "torch.distributed.run", f"--nnodes={len(sites)}", f"--node-rank={rank}",
        "--master-addr=127.0.0.1", f"--master-port={port}",
        "-m", "bench.torch_side.node", jobs_file])), cwd=SOURCE_DIR)
        for rank, site in enumerate(sites)]
    try:
        while {None} <= (statuses := {node.poll() for node in nodes}) <= {None, 0}:
            tick()
            time.sleep(0.2)
    finally:
        for node in nodes:
            node.terminate()
            node.wait()
    if statuses != {0}:
        raise Failure(f"the nodes ended with the statuses {statuses}")
    return read_reports(jobs)


def train(session: Session, memory_share: float | None, epochs: int, cache: str) -> Row:
    """`cache` is "none", "kept", or "killed" in the middle of the first epoch."""
    dataset, workspace = session.dataset(PHOTOS), session.workspace
    data_bytes = workspace.data_bytes(dataset)
    budget_bytes = memory_share and max(int(memory_share * data_bytes), 64 << 20)
    with ExitStack() as stack:
        source = stack.enter_context(cold_source(session, dataset, PACK, "s3"))
        nginx = stack.enter_context(range_cache(workspace.new_folder(),
                                                session.object_store.proxy.url))
        ours = replace(OURS_HOOKED, settings=(f"s3_range_cache={nginx.url}",) * (cache != "none"))
        cgroup = stack.enter_context(memory_cgroup())
        sites = [Site(source.location, workspace.new_folder(), cgroup, session.program,
                      int(budget_bytes or 0), source.s3_environment) for _ in range(NODES)]
        source.restart_counting()
        jobs = [Job(dataset.kind, str(stack.enter_context(ours.mount(site))),
                    str(workspace.manifest(dataset)), str(cgroup.members_file),
                    f"{site.folder}.json", "distributed", 2, epochs, rank=rank, ranks=NODES)
                for rank, site in enumerate(sites)]

        def kill_cache() -> None:
            if cache == "killed" and stats(sites[0])["read_bytes"] > data_bytes / NODES / 2:
                nginx.kill()

        by_rank = torchrun(sites, jobs, kill_cache)
        row = Row("", epochs * dataset.count, max(reports[-1].ended for reports in by_rank)
                  - min(reports[0].started for reports in by_rank))
        source.add_counts(row)
        seconds = [reports[-1].ended - reports[0].started for reports in by_rank]
        row.details = {"data_bytes": data_bytes, "stats": [stats(site) for site in sites],
                       "evenness": min(seconds) / max(seconds)}
    for reports in zip(*by_rank):
        check_data({sample.fingerprint for sample in workspace.samples(dataset)}, "distributed",
                   list(reports), whole=True)
    if cache == "killed" and not any(each["range_cache_failures"] for each in row.details["stats"]):
        raise Failure("no node noticed that the cache was killed")
    return row


def measure(session: Session, label: str, perform: Callable[[], Row]) -> Row:
    return session.measure(label, ("cluster", label),
                           lambda: prepare(session, session.dataset(PHOTOS), PACK, "s3"), perform,
                           peer=False)


def sent(row: Row) -> float:
    return row.read_bytes / row.detail("data_bytes")


def four_nodes(session: Session) -> Outcome:
    """Three epochs of the 10,000 JPEGs in the object store model, on four nodes under torchrun."""
    direct, cached, beyond, killed = (
        measure(session, label, lambda: train(session, share, 3, cache))
        for label, share, cache in (("no range cache", None, "none"),
                                    ("a range cache", None, "kept"),
                                    ("a range cache, a quarter in memory", QUARTER, "kept"),
                                    ("the same, killed in the first epoch", QUARTER, "killed")))
    return Outcome([direct, cached, beyond, killed], [
        Figure("sent by the origin with no range cache, against the image", sent(direct)),
        at_most(1.1, "the same with one", sent(cached)),
        at_most(1.1, "the same with a quarter in each node's memory", sent(beyond)),
        Figure("speed when the cache is killed, against that", killed.rate / beyond.rate)])


def throttled(session: Session) -> Outcome:
    """One such epoch, with no range cache, from an origin that accepts 400 requests a second."""
    def perform() -> Row:
        proxy, throttle = session.object_store.proxy, Throttle(THROTTLED_REQUESTS_PER_SECOND)
        usual, proxy.fault = proxy.fault, throttle
        try:
            row = train(session, QUARTER, 1, "none")
        finally:
            proxy.fault = usual
        row.details["refusals"] = throttle.refusals
        return row

    row = measure(session, "throttled", perform)
    return Outcome([row], [
        at_least(0.8, "files a second, against that rate",
                 row.rate / THROTTLED_REQUESTS_PER_SECOND),
        at_least(0.8, "the slowest node against the fastest", row.detail("evenness")),
        Figure("requests refused", 100 * row.detail("refusals") / row.requests, "%")])


def many_nodes(session: Session) -> Outcome:
    """Simulated: three epochs of 1,281,167 files of 117 KB, read from S3 as fast as it allows."""
    figures, (files, file_bytes) = [], IMAGENET
    for nodes in 64, 512:
        for name, link in ("alone", 0), ("with a range cache", CACHE_LINK_BYTES_PER_SECOND):
            result = json.loads(run(BUILD_DIR / "cluster-model", nodes, session.scaled(files),
                                    file_bytes, 3, link))
            label = f"{nodes} nodes {name}"
            figures += [
                Figure(f"{label}, files a second", result["files"] / result["seconds"], ""),
                Figure(f"{label}, sent by the origin",
                       result["origin_bytes"] / session.scaled(files) / file_bytes),
                Figure(f"{label}, requests refused", 100 * result["refused_share"], "%"),
                Figure(f"{label}, the slowest against the mean", result["slowest_share"])]
    return Outcome([], figures)


CASES = [four_nodes, throttled, many_nodes]
