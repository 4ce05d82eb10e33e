import json
import math
import subprocess
import tarfile

import pytest

from bench import results
from bench.cli import GROUPS
from bench.epoch import check_data, timing
from bench.job import EpochReport
from bench.manifest import fingerprint
from bench.report import write_report
from bench.results import Outcome, Run, at_least, at_most
from bench.system import Failure
from support import BUILD_DIR, SOURCE_DIR, need_root


def report(fingerprints, length=3, started=0.0, ended=1.0):
    return EpochReport(started, started, ended, length, list(fingerprints))


def test_a_fingerprint_notices_a_wrong_name_length_or_page():
    data = bytes(117_000)
    changed = [data[:at] + b"x" * 4096 + data[at + 4096:] for at in range(0, 112_000, 4096)]
    values = [fingerprint("a", each) for each in [data, data[:-1], *changed]]
    assert len({*values, fingerprint("b", data)}) == len(values) + 1


@pytest.mark.parametrize("read, complaint", [
    ([1, 2, 4], "wrong bytes"), ([1, 2, 2], "twice"), ([1, 2], "2 of 3")])
def test_an_epoch_with_wrong_repeated_or_missing_samples_fails(read, complaint):
    check_data({1, 2, 3}, "shuffle", [report([3]), report([1, 2])], whole=True)
    with pytest.raises(Failure, match=complaint):
        check_data({1, 2, 3}, "shuffle", [report(read)], whole=True)


def test_a_sampled_peer_pays_for_its_start_once():
    run = timing(100, [[report(range(50), length=1000, started=103, ended=111)]])
    assert (run.seconds, run.sampled_items) == (3 + 8 * 20, 50)


def test_targets_are_met_missed_or_unmeasured():
    figures = at_least(2, "", 2), at_least(2, "", 1.99), at_most(2, "", 3), at_most(2, "", math.nan)
    assert [figure.verdict for figure in figures] == ["met", "**missed**", "**missed**", ""]


def test_the_page_takes_each_case_s_latest_result_from_a_quiet_machine(tmp_path):
    page, stored = tmp_path / "performance.md", tmp_path / "results.json"
    page.write_text((SOURCE_DIR / "docs/performance.md").read_text())
    for name, label, busy in [("warm", "stale row", False), ("listing", "other row", False),
                              ("warm", "fresh row", False), ("network", "busy row", True)]:
        results.merge(stored, name, Outcome([Run(label, 10, 2, machine_was_busy=busy)],
                                            [at_least(1, "ratio", 5)]))
    write_report(stored, GROUPS, tmp_path)
    text = page.read_text()
    assert "| fresh row | 5 | 2 |" in text and "other row" in text
    assert "stale row" not in text and "busy row" not in text and "### cold" not in text
    write_report(stored, GROUPS, tmp_path)
    assert page.read_text() == text


def test_the_tar_stream_holds_different_files_of_the_sizes_asked_for():
    with subprocess.Popen([BUILD_DIR / "tar-stream", "2500", "1000", "16", "19"],
                          stdout=subprocess.PIPE) as stream, \
            tarfile.open(fileobj=stream.stdout, mode="r|") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    assert len(set(files.values())) == 2500 and "000002/00002499.txt" in files
    assert {len(data) for data in files.values()} == {16, 17, 18, 19}


def test_a_case_runs_from_nothing_counts_the_device_and_leaves_no_mount(tmp_path):
    need_root()
    result = subprocess.run([SOURCE_DIR / "scripts/benchmark", "--quick", "--json", "--peers=none",
                             "--work", tmp_path, "cold"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    ours, loose = json.loads(result.stdout)["cold"]["runs"][:2]
    assert ours["items"] == 1000 and loose["seconds"] is None
    assert ours["read_bytes"] >= ours["details"]["data_bytes"] and ours["seeks"] > 0
    with open("/proc/mounts") as mounts:
        assert str(tmp_path) not in mounts.read()
    for volume in tmp_path.glob("*.ext4"):
        volume.unlink()
