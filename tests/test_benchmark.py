import json
import math
import shutil
import subprocess
import tarfile

import pytest

from bench import results
from bench.cases import paced
from bench.cli import GROUPS
from bench.epoch import check_data, timing
from bench.job import EpochReport
from bench.manifest import fingerprint
from bench.report import PUBLISHED, pages, publish
from bench.results import Figure, Outcome, Row, at_least, at_most
from bench.system import Failure
from support import BUILD_DIR, SOURCE_DIR, STRIDEFS, need_root


def report(fingerprints, length=3, started=0.0, ended=1.0):
    return EpochReport(started, started, ended, length, list(fingerprints), [])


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


def test_a_paced_trainer_is_judged_by_its_worst_stretch_and_from_a_later_epoch():
    row = Row("", details={"steps": [[(1, 5), (5, 9), (12, 16)], [(18, 20), (20, 26)]]})
    assert paced.busy_percent(paced.steps_of(row)) == 100 * 20 / 26
    assert paced.busy_percent(paced.steps_of(row, 1)) == 80
    assert paced.worst_busy_percent(paced.steps_of(row), 10) == 50
    assert paced.longest_wait(paced.steps_of(row)) == 3


def test_targets_are_met_missed_or_unmeasured():
    figures = at_least(2, "", 2), at_least(2, "", 1.99), at_most(2, "", 3), at_most(2, "", math.nan)
    assert [figure.verdict for figure in figures] == ["met", "**missed**", "**missed**", ""]


def one_run(our_seconds, peer_seconds, busy=False):
    ours = Row("ours", 60, our_seconds, seeks=our_seconds * 10, machine_was_busy=busy)
    peer = Row("peer", 60, peer_seconds, is_peer=True)
    return Outcome([ours, peer], [at_least(3, "against ext4", ours.rate / peer.rate)])


def test_the_median_is_of_ratios_within_runs_and_decides_the_verdict():
    outcome = results.median([one_run(1, 6), one_run(3, 6), one_run(2, 5)])
    text = results.markdown("case", outcome)
    assert "| against ext4 | 2.5x | 2 to 6 in 3 runs | at least 3x | **missed** |" in text
    assert "| ours | 30 | 20 to 60 in 3 runs | 2 | 20 |" in text


def test_only_the_runs_that_gave_a_figure_count():
    [figure] = results.median([one_run(1, math.nan), one_run(1, 4), one_run(1, 2)]).figures
    assert (figure.value, figure.values) == (3, [4, 2])
    assert "not measured" in results.markdown("case", results.median([one_run(1, math.nan)]))


def test_a_baseline_is_compared_in_our_own_rows():
    outcome = results.against_baseline(one_run(2, 6), one_run(3, 6))
    assert [(figure.what, figure.value) for figure in outcome.figures] == [
        ("ours, against the baseline", 1.5), ("the baseline: against ext4", 2)]


def test_the_readme_and_the_performance_page_show_the_published_results():
    for path, text in pages(SOURCE_DIR).items():
        assert path.read_text() == text, "change these tables only by scripts/benchmark --report"


def test_a_published_case_is_printed_with_its_conditions_and_targets():
    printed = subprocess.check_output([SOURCE_DIR / "scripts/benchmark", "--published", "warm"],
                                      text=True)
    assert results.load(SOURCE_DIR / PUBLISHED)["warm"].conditions in printed
    assert printed.count("### ") == 1 and "| at least 2x |" in printed


def test_publishing_one_case_changes_it_on_both_pages_and_keeps_the_others(tmp_path):
    shutil.copytree(SOURCE_DIR / "docs", tmp_path / "docs")
    shutil.copy(SOURCE_DIR / "README.md", tmp_path)
    before = results.load(tmp_path / PUBLISHED)
    fresh = Outcome([Row("", machine_was_busy=True)],
                    [Figure("against loose files", 2, values=[1, 2, 30])])
    publish({"shuffle-small": fresh}, tmp_path, GROUPS)

    for page in "README.md", "docs/performance.md":
        assert "| 2x (1–30, busy machine) " in (tmp_path / page).read_text()
    after = results.load(tmp_path / PUBLISHED)
    del before["shuffle-small"], after["shuffle-small"]
    assert results.to_json(after) == results.to_json(before)


def test_the_tar_stream_holds_different_files_of_the_sizes_asked_for():
    with subprocess.Popen([BUILD_DIR / "tar-stream", "2500", "1000", "16", "19"],
                          stdout=subprocess.PIPE) as stream, \
            tarfile.open(fileobj=stream.stdout, mode="r|") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    assert len(set(files.values())) == 2500 and "000002/00002499.txt" in files
    assert {len(data) for data in files.values()} == {16, 17, 18, 19}


def test_a_case_runs_from_nothing_counts_the_device_and_leaves_no_mount(tmp_path):
    need_root()
    baseline = tmp_path / "baseline"
    baseline.write_text(f'#!/bin/sh\necho "$1" >> "$0.log"\nexec "{STRIDEFS}" "$@"\n')
    baseline.chmod(0o755)
    result = subprocess.run([SOURCE_DIR / "scripts/benchmark", "--quick", "--json", "--peers=none",
                             "--runs=2", "--baseline", baseline, "--work", tmp_path, "cold"],
                            capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    outcomes = json.loads(result.stdout)
    ours, loose = outcomes["cold"]["rows"][:2]
    [theirs], [lead, *_] = (outcomes["cold, baseline"][part] for part in ("rows", "figures"))
    assert len({*ours["rates"], *theirs["rates"]}) == 4, "a measurement was used twice"
    assert lead["values"] == [our / their for our, their in zip(ours["rates"], theirs["rates"])]
    assert (tmp_path / "baseline.log").read_text().split().count("mount") == 2
    assert not (tmp_path / "results.json").exists()
    assert ours["items"] == 1000 and loose["seconds"] is None
    assert ours["read_bytes"] >= ours["details"]["data_bytes"] and ours["seeks"] > 0
    with open("/proc/mounts") as mounts:
        assert str(tmp_path) not in mounts.read()
    for volume in tmp_path.glob("*.ext4"):
        volume.unlink()
