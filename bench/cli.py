"""The benchmark's command line."""

import argparse
import fcntl
import os
import platform
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from . import results
from .cases import accuracy, beyond, fits, hooked, remote, scale
from .report import write_report
from .results import Outcome
from .session import Session
from .system import BUILD_DIR, PYTHON, SOURCE_DIR, STRIDEFS, Failure, run
from .workspace import Workspace

Case = Callable[[Session], Outcome]

GROUPS: dict[str, dict[str, Case]] = {
    module.__name__.rpartition(".")[2]: {case.__name__.replace("_", "-"): case
                                         for case in module.CASES}
    for module in (fits, beyond, remote, hooked, accuracy, scale)}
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
        help="with none, run only stridefs and compare it with the peers' last figures")
    add("--retries", type=int, choices=range(10), default=0, metavar="N",
        help="repeat a measurement up to N times if the machine reclaimed page cache during it")
    add("--json", action="store_true", help="print JSON, which has more detail")
    add("--prepare", action="store_true", help="only make the datasets and images")
    add("--report", action="store_true",
        help="only write the latest results of all cases into docs/performance.md")
    add("--work", type=Path, default=Path("/var/tmp/stridefs-benchmark"), metavar="DIR",
        help="keeps datasets, images and results: 40 GB (default: %(default)s)")
    arguments = parser.parse_args()
    for name in arguments.cases:
        if name not in CASES and name not in GROUPS:
            parser.error(f"there is no case {name!r}: see --list")
    arguments.cases = list(dict.fromkeys(case for name in arguments.cases or GROUPS
                                         for case in GROUPS.get(name, [name])))
    arguments.work = arguments.work.resolve()
    return arguments


def describe_conditions() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    torch = run(PYTHON, "-c", "import importlib.metadata as m; print(m.version('torch'))").strip()
    return (f"{len(os.sched_getaffinity(0))} cores of "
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
                   run_peers=arguments.peers == "all", prepare_only=arguments.prepare,
                   retries=arguments.retries)


def run_cases(session: Session, names: list[str], as_json: bool) -> bool:
    """A case that fails does not stop the others. Says whether all of them ran."""
    conditions, outcomes, all_ran = describe_conditions(), {}, True
    for name in names:
        print(name, file=sys.stderr)
        try:
            outcome = CASES[name](session)
        except (Failure, OSError) as failure:
            print(f"benchmark: {name}: {failure}", file=sys.stderr)
            all_ran = False
            continue
        if session.prepare_only:
            continue
        outcome.title = "A tenth of this: " * session.quick + (CASES[name].__doc__ or "")
        outcome.conditions = conditions
        outcomes[name] = outcome
        if not session.quick:
            results.merge(session.workspace.folder / "results.json", name, outcome)
        if not as_json:
            print(results.markdown(name, outcome), flush=True)
    if as_json:
        print(results.to_json(outcomes))
    elif len(outcomes) > 1:
        print(f"### All targets\n\n{conditions}\n\n{results.summary(outcomes)}")
    return all_ran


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
        elif arguments.report:
            write_report(arguments.work / "results.json", GROUPS, SOURCE_DIR / "docs")
        else:
            with ExitStack() as cleanup:
                session = open_session(arguments, cleanup)
                if not run_cases(session, arguments.cases, arguments.json):
                    return 1
        return 0
    except Failure as failure:
        print(f"benchmark: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
