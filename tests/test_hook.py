"""The Python hook, with real loaders on real mounts whose data do not fit."""

import json
import os
import random
import socket
import subprocess
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from support import SOURCE_DIR, STRIDEFS, mounted, need, pack, python_with, stridefs
from trees import make_image_folder

LOADERS, HIDDEN = SOURCE_DIR / "tests/loaders.py", SOURCE_DIR / "tests/hidden_orders.py"
FILES, FILE_BYTES, SAMPLES = 6000, 16_000, 1200
ROWS, ROW_BYTES = 1200, 77_440
ENVIRONMENT = {"STRIDEFS": str(STRIDEFS), "PYTHON_WITH_PANDAS": sys.executable}


@pytest.fixture(scope="module")
def files_image(tmp_path_factory):
    source = tmp_path_factory.mktemp("hook") / "files"
    make_image_folder(source / "images", FILES, FILE_BYTES)
    rng = random.Random(1)
    for folder, suffix in ("flat", "bin"), ("masks", "png"):
        (source / folder).mkdir()
        for number in range(SAMPLES):
            (source / folder / f"sample_{number:05}.{suffix}").write_bytes(rng.randbytes(5000))
    return pack(source)


@pytest.fixture(scope="module")
def rows_image(tmp_path_factory):
    source = tmp_path_factory.mktemp("hook")
    rows = np.random.default_rng(1).integers(0, 256, (ROWS, ROW_BYTES), np.uint8)
    np.save(source / "rows.npy", rows)
    with h5py.File(source / "rows.h5", "w") as file:
        file["x"], file["y"] = rows[::-1], np.arange(ROWS)
    return pack(source)


def run_loaders(launcher, command, image, tmp_path, *options, script=LOADERS):
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    folder, output = tmp_path / "mount", tmp_path / "output.json"
    result = stridefs("run", "-o", "memory=64M", *options, image, folder, "--", *launcher, script,
                      command, folder, output, env={**os.environ, **ENVIRONMENT})
    warnings = [line for line in result.stderr.splitlines() if "stridefs: warning" in line]
    return SimpleNamespace(saw=json.loads(output.read_text()), warnings=warnings,
                           stderr=result.stderr)


def poorly_foreseen(cases, least):
    return {name: epochs for name, epochs in cases.items() if epochs[-1]["foreseen"] < least}


def test_orders_are_foreseen_for_any_sampler_and_dataset(python, files_image, tmp_path):
    run = run_loaders([python], "foresee_files", files_image, tmp_path)
    assert not run.warnings
    assert run.saw.pop("derived_mask")[0]["foreseen"] > 0.8
    assert run.saw["misleading_list"][0]["foreseen"] > 0.8
    assert not poorly_foreseen(run.saw, 0.9)


def test_a_dry_run_finds_hidden_paths_for_the_first_epoch(python, files_image, tmp_path):
    run = run_loaders([python], "dry_runs", files_image, tmp_path, script=HIDDEN)
    assert not run.warnings
    assert run.saw.pop("with a mask")[0]["foreseen"] > 0.8
    # The labels are read for each sample, and are no order's.
    for name in "after labels", "after labels in C":
        epoch = run.saw.pop(name)[0]
        assert epoch["foreseen"] * epoch["reads"] > 0.95 * SAMPLES
    assert not poorly_foreseen(run.saw, 0.95)


def test_a_dry_run_changes_nothing(python, files_image, tmp_path):
    run = run_loaders([python], "side_effects", files_image, tmp_path, script=HIDDEN)
    assert run.saw["epoch"]["foreseen"] > 0.95
    assert run.saw["traces"] == [SAMPLES] * 7 and not run.saw["was connected"]
    assert run.saw["left"] == ["by name", "folder", "input", "log", "mapped", "mount", "socket"]
    assert "writes to shared memory" in run.stderr


def test_iterables_are_followed_by_their_lists(python, files_image, tmp_path):
    run = run_loaders([python], "iterables", files_image, tmp_path, script=HIDDEN)
    assert not run.warnings
    assert not poorly_foreseen(run.saw, 0.95)


def test_the_report_names_each_loader_that_was_not_foreseen(files_image, tmp_path):
    run = run_loaders([sys.executable], "unforeseeable", files_image, tmp_path, script=HIDDEN)
    iterable, lottery, lazy = (line for line in run.stderr.splitlines() if "is not known" in line)
    assert "__main__.Dice" in iterable and "make that list before the loop" in iterable
    assert "loaders.Custom" in lottery and "at random" in lottery and "announce()" in lottery
    assert "give the sampler a generator of its own" in lazy


def test_a_python_that_skips_the_hook_is_not_said_to_shuffle_extents(files_image, tmp_path):
    result = stridefs("run", "--shuffle=extents", files_image, tmp_path / "mount", "--",
                      sys.executable, "-I", "-c", "")
    assert "--shuffle extents changed no order" in result.stderr and "python -I" in result.stderr


def test_a_script_can_announce_its_paths(files_image, tmp_path):
    run = run_loaders([sys.executable], "announcing", files_image, tmp_path, script=HIDDEN)
    assert run.saw == [0, 0, SAMPLES, SAMPLES]
    assert len(run.warnings) == 1 and "absent" in run.warnings[0]


def test_rows_are_foreseen_in_the_first_epoch(python, rows_image, tmp_path):
    run = run_loaders([python], "foresee_rows", rows_image, tmp_path)
    assert not run.warnings
    assert not poorly_foreseen(run.saw, 0.8)


@pytest.mark.parametrize("torch, method", [
    ("old", "spawn"), ("newest" if "NEWEST_PYTHON" in os.environ else "current", "forkserver")])
def test_unforked_workers_report_what_they_read(torch, method, files_image, tmp_path, monkeypatch):
    monkeypatch.setenv("START_METHOD", method)
    run = run_loaders([python_with(torch)], "started_afresh", files_image, tmp_path,
                      "-odry_run=no")
    learning, learned, custom_sampler = (epoch["foreseen"] for epoch in run.saw)
    assert not run.warnings and "the setting dry_run is off" in run.stderr
    assert learning < 0.5 and learned > 0.9 and custom_sampler > 0.9


def test_ranks_under_torchrun_are_foreseen(python, files_image, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # Under Python 3.11, torchrun 1.13 starts only if --redirects and --tee are 1 or 2.
    torchrun = [python, "-m", "torch.distributed.run", "--nproc_per_node=2", "--redirects=2",
                "--tee=2", "--monitor_interval=1", "--master_addr=127.0.0.1",
                f"--master_port={port}"]
    run = run_loaders(torchrun, "distributed", files_image, tmp_path)
    assert not run.warnings
    assert run.saw[0]["foreseen"] > 0.9 and run.saw[0]["reads"] > SAMPLES


def test_batches_and_random_states_are_the_same_with_the_hook(python, files_image, tmp_path):
    environment = {**os.environ, **ENVIRONMENT, "PYTHONPATH": str(SOURCE_DIR / "python")}
    with mounted(files_image, tmp_path / "mount", "memory=64M") as folder:
        result = subprocess.run([python, LOADERS, "undisturbed", folder, tmp_path / "out.json"],
                                env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    saw = json.loads((tmp_path / "out.json").read_text())
    assert len(saw["with"]) == 36 and saw["with"] == saw["without"]
    assert saw["control_without"][0]["foreseen"] < 0.5 < 0.9 < saw["control_with"][0]["foreseen"]
    assert saw["forks"] == 1
    assert result.stderr.count("stridefs: warning") == 1 and "steps aside" in result.stderr


def test_the_hook_spots_disk_order_and_leaves_signals_and_shared_state_alone(files_image, tmp_path):
    run = run_loaders([sys.executable], "manners", files_image, tmp_path)
    assert run.saw == {"follows_disk, shuffle=False": True, "follows_disk, shuffle=True": False,
                       "handler_was_heard": True, "epoch": 1}
    assert not run.warnings


def test_an_order_goes_on_into_the_next_epoch_if_that_can_be_guessed(python, files_image, tmp_path):
    run = run_loaders([python], "sequels", files_image, tmp_path)
    begin, *steps = run.saw.pop("steps")
    assert not run.warnings
    assert run.saw == {"plain": [0], "persistent": [0], "generator": [0], "distributed": [0],
                       "no set_epoch": [0, 1], "validation": [0, 1], "dropout": [0, 1, 2, 3],
                       "other files": [0, 1, 2, 3], "small ring": [76, 76], "is freed": True}
    assert begin == [0, 0, 0] and len(steps) == 2
    assert all(samples == 16 and busy_ns >= 10**7 for samples, busy_ns, _ in steps)
    assert "training was busy" in run.stderr


def runs_on_disk(indices):
    ordered = sorted(indices)
    return 1 + sum(later - earlier > 1 for earlier, later in zip(ordered, ordered[1:]))


def test_extents_are_a_reproducible_shuffle_that_reads_in_runs(python, files_image, tmp_path):
    run = run_loaders([python], "extents", files_image, tmp_path, "--shuffle", "extents",
                      "--window", "8M")
    saw, everything = run.saw, list(range(FILES))
    first, second, next_random_number = saw["seed_1"]
    assert sorted(first) == sorted(second) == saw["sequential"] == everything
    assert first != second and first != saw["seed_2"][0]
    assert saw["seed_1"] == saw["seed_1_with_workers"]
    assert next_random_number == saw["next_random_number_with_exact_shuffle"]

    # Half of an exact shuffle lies in about 1500 runs.
    assert runs_on_disk(first[:FILES // 2]) < 300
    classes = [{index * 10 // FILES for index in first[at:at + 50]} for at in range(0, FILES, 50)]
    assert min(map(len, classes)) >= 7

    for ranks in saw["ranks"]:
        assert {len(order) for order in ranks} == {-(-FILES // 7)}
        assert sorted(set(sum(ranks, []))) == everything
        assert max(map(runs_on_disk, ranks)) <= 18
    assert set(saw["ranks"][0][0]) != set(saw["ranks"][1][0])
    assert len(set(sum(saw["ranks_dropping"], []))) == FILES // 7 * 7

    assert saw["reading"][0]["foreseen"] > 0.9
    assert "window of 8.00 MiB (--window 8M" in run.stderr
    assert len(run.warnings) == 1 and "repack with --order shuffled" in run.warnings[0]


def test_extents_of_a_shuffled_image_draw_no_warning(files_image, tmp_path):
    image = tmp_path / "shuffled.sqfs"
    stridefs("pack", "--order", "shuffled", files_image.with_suffix(""), image)
    run = run_loaders([sys.executable], "extents", image, tmp_path, "--shuffle=extents")
    assert not run.warnings and "window of" in run.stderr
    assert sorted(run.saw["seed_1"][0]) == list(range(FILES))


def test_extents_depend_on_nothing_that_a_process_has_seen(files_image, tmp_path):
    run = run_loaders([sys.executable], "laid_out", files_image, tmp_path, "--shuffle=extents",
                      "--window=4M", script=HIDDEN)
    assert len(set(run.saw["ranks"])) == SAMPLES
    assert run.saw["goes on"] == run.saw["resumed"]
    assert "samples would be lost" in run.saw["failure"]


def test_rows_are_shuffled_by_extent_too(rows_image, tmp_path):
    run = run_loaders([sys.executable], "row_extents", rows_image, tmp_path, "--shuffle=extents",
                      "--window=12M")
    assert sorted(run.saw) == list(range(ROWS))
    assert runs_on_disk(run.saw[:ROWS // 2]) < 100


def documented_fix(heading):
    page = (SOURCE_DIR / "docs/troubleshooting.md").read_text()
    return page.split(heading)[1].split("```python\n")[1].split("```")[0]


def test_badly_shaped_hdf5_chunks_are_named_and_the_documented_fix_works(tmp_path, monkeypatch):
    source = tmp_path / "source"
    source.mkdir()
    monkeypatch.chdir(source)
    samples = np.random.default_rng(1).random((16, 44, 44, 10), "f4")
    with h5py.File("old.h5", "w") as file:
        file.create_dataset("x", data=samples, chunks=(16, 6, 6, 2), compression="lzf")
        file["y"] = np.arange(16)
    exec(documented_fix("## An HDF5 dataset is slow"))
    with h5py.File("new.h5") as file:
        assert (file["x"][:] == samples).all() and list(file["y"]) == list(range(16))

    image = pack(source)
    bad = run_loaders([sys.executable], "old_chunks", image, tmp_path).stderr
    assert "read calls" in bad and "rechunk" in bad
    assert "rechunk" not in run_loaders([sys.executable], "new_chunks", image, tmp_path).stderr


def test_the_documented_tensor_dataset_fix_gives_the_same_batches_in_fewer_calls():
    import torch

    class Counting(torch.utils.data.TensorDataset):
        calls = 0

        def __getitem__(self, index):
            self.calls += 1
            return super().__getitem__(index)

    def epoch(loader):
        torch.manual_seed(1)
        return [[part.tolist() for part in batch] for batch in loader]

    dataset = Counting(torch.rand(1000, 3), torch.arange(1000))
    names = {"dataset": dataset}
    exec(documented_fix("## A `TensorDataset` is slow"), names)
    batches = epoch(names["loader"])
    assert dataset.calls == 4
    assert batches == epoch(torch.utils.data.DataLoader(dataset, 256, shuffle=True))
