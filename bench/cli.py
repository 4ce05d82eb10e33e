"""The benchmark's command line."""

import argparse
import fcntl
import os
import platform
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from . import results
from .cases import (accuracy, beyond, cluster, fits, hooked, layers, loose, no_fuse, paced, remote,
                    scale)
from .report import PUBLISHED, publish
from .results import Outcome
from .session import Session
from .system import BUILD_DIR, PYTHON, SOURCE_DIR, STRIDEFS, Failure, run
from .workspace import Workspace

Case = Callable[[Session], Outcome]

RESULTS_NAME = "results.json"
GROUPS: dict[str, dict[str, Case]] = {
    module.__name__.rpartition(".")[2]: {case.__name__.replace("_", "-"): case
                                         for case in module.CASES}
    for module in (paced, fits, beyond, remote, cluster, hooked, no_fuse, loose, layers, accuracy,
                   scale)}
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark", formatter_class=argparse.RawDescriptionHelpFormatter,
        description="Measures stridefs beside its peers, and prints Markdown. Needs root.",
        epilog="environment:\n  PYTHON     the interpreter that has PyTorch\n"
        "  BUILD_DIR  where stridefs was built\n\n"
        "example:\n  sudo PYTHON=~/venv/bin/python scripts/benchmark cold warm")
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a case or a group of them (default: all)")
    add("--list", action="store_true", help="describe the cases")
    add("--quick", action="store_true", help="use a tenth of the data, where targets do not apply")
    add("--peers", choices=["all", "none"], default="all",
        help="with none, measure only stridefs")
    add("--runs", type=int, default=3, metavar="N",
        help="give the median and the spread of N runs (default: %(default)s)")
    add("--baseline", type=Path, metavar="PROGRAM",
        help="also measure this other build of stridefs in each run, and compare the two")
    add("--json", action="store_true", help="print JSON, which has more detail")
    add("--prepare", action="store_true", help="only make the datasets and images")
    add("--report", action="store_true",
        help="only write the latest results of the cases into docs/ and the README")
    add("--published", action="store_true",
        help="only print the published results of the cases, with their targets")
    add("--work", type=Path, default=Path("/var/tmp/stridefs-benchmark"), metavar="DIR",
        help="keeps datasets, images and results: 40 GB (default: %(default)s)")
    arguments = parser.parse_args()
    for name in arguments.cases:
        if name not in CASES and name not in GROUPS:
            parser.error(f"there is no case {name!r}: see --list")
    arguments.cases = list(dict.fromkeys(case for name in arguments.cases or GROUPS
                                         for case in GROUPS.get(name, [name])))
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.baseline:
        arguments.baseline = arguments.baseline.resolve()
        if not shutil.which(arguments.baseline) or arguments.baseline == STRIDEFS:
            parser.error(f"--baseline must be another build's program, not {arguments.baseline}")
    arguments.work = arguments.work.resolve()
    return arguments


def describe_conditions() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    torch = run(PYTHON, "-c", "import importlib.metadata as m; print(m.version('torch'))").strip()
    return (f"{run(STRIDEFS, '--version').strip()} on {len(os.sched_getaffinity(0))} cores of "
            f"{processor[1] if processor else platform.machine()}, {memory_gib:.0f} GiB, "
            f"Linux {'.'.join(platform.release().split('.')[:2])}, PyTorch {torch}")


def open_session(arguments: argparse.Namespace, cleanup: ExitStack) -> Session:
    if os.geteuid() != 0:
        raise Failure("loop devices and cgroups need root: run this with sudo")
    for program in STRIDEFS, BUILD_DIR / "storage-model", BUILD_DIR / "tar-stream":
        if not program.exists():
            raise Failure(f"{program} is missing: run make, or set BUILD_DIR")
    os.environ["PATH"] += ":/usr/sbin"
    arguments.work.mkdir(parents=True, exist_ok=True)
    try:
        fcntl.flock(cleanup.enter_context(open(arguments.work / "lock", "w")),
                    fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Failure(f"another run is using {arguments.work}") from None
    scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="run-", dir=arguments.work))
    return Session(Workspace(arguments.work, Path(scratch)), cleanup, quick=arguments.quick,
                   run_peers=arguments.peers == "all", prepare_only=arguments.prepare)


def run_case(session: Session, name: str, runs: int,
             baseline: Path | None) -> Iterator[dict[str, Outcome]]:
    """Gives the medians so far after each run: the case's, and those against the baseline."""
    title = "A tenth of this: " * session.quick + (CASES[name].__doc__ or "")
    conditions = describe_conditions()
    builds = [STRIDEFS, baseline] if baseline else [STRIDEFS]
    outcomes: dict[Path, list[Outcome]] = {build: [] for build in builds}
    for session.run_number in range(runs):
        for session.program in builds:
            print(f"{name}, run {session.run_number + 1} of {runs}"
                  + ", the baseline" * (session.program == baseline), file=sys.stderr)
            outcomes[session.program].append(CASES[name](session))
        builds.reverse()  # so that neither always goes first
        medians = {name: replace(results.median(outcomes[STRIDEFS]), title=title,
                                 conditions=conditions)}
        if baseline:
            medians[f"{name}, baseline"] = replace(results.median(list(map(
                results.against_baseline, outcomes[STRIDEFS], outcomes[baseline]))),
                title=f"The same runs, with {baseline}.")
        yield medians


def run_cases(session: Session, arguments: argparse.Namespace) -> bool:
    """A case that fails does not stop the others. Says whether all of them ran."""
    outcomes: dict[str, Outcome] = {}
    all_ran = True
    for name in arguments.cases:
        try:
            if session.prepare_only:
                CASES[name](session)
                continue
            for medians in run_case(session, name, arguments.runs, arguments.baseline):
                if session.run_peers and not session.quick:
                    results.merge(arguments.work / RESULTS_NAME, name, medians[name])
        except (Failure, OSError) as failure:
            print(f"benchmark: {name}: {failure}", file=sys.stderr)
            all_ran = False
            continue
        outcomes |= medians
        if not arguments.json:
            print(*map(results.markdown, medians, medians.values()), sep="\n", flush=True)
    if arguments.json:
        print(results.to_json(outcomes))
    return all_ran


def report(work: Path, names: list[str]) -> None:
    stored = results.load(work / RESULTS_NAME)
    fresh = {name: stored[name] for name in names if name in stored}
    if not fresh:
        raise Failure(f"{work / RESULTS_NAME} has no results of these cases: run them first")
    publish(fresh, SOURCE_DIR, GROUPS)
    print(f"Published {', '.join(fresh)}. Any other case keeps its figures.")


def list_cases() -> None:
    for group, cases in GROUPS.items():
        print(group)
        for name, case in cases.items():
            print(f"  {name:17} {case.__doc__}")


def main() -> int:
    arguments = parse_arguments()
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        if arguments.list:
            list_cases()
        elif arguments.published:
            for name, outcome in results.load(SOURCE_DIR / PUBLISHED).items():
                if name in arguments.cases:
                    print(results.markdown(name, outcome))
        elif arguments.report:
            report(arguments.work, arguments.cases)
        else:
            with ExitStack() as cleanup:
                session = open_session(arguments, cleanup)
                if not run_cases(session, arguments):
                    return 1
        return 0
    except Failure as failure:
        print(f"benchmark: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
