"""Real frameworks under `run`. `scripts/test-frameworks` adds those that are too slow for CI."""

import io
import json
import os
import random
import socket
import subprocess

import pytest
from PIL import Image

from support import SOURCE_DIR, STRIDEFS, need, pack, python_with

FILES, FILE_BYTES, CLASSES = 4000, 20_000, 8
ALL_PYTHON, KERAS_PYTHON = os.environ.get("FRAMEWORKS_PYTHON"), os.environ.get("KERAS_PYTHON")

LOADERS = ["lightning", "timm_repeated", "iterable"]
SHUFFLES = ["with_accelerate", "with_stateful_shuffle", "with_stateful_batch_sampler"]
RANKS = [1]
if ALL_PYTHON:
    LOADERS += ["coco", "monai", "opencv_wrapper", "accelerate", "stateful", "timm",
                "timm_multi_epoch", "trainer", "trainer_split", "mmengine", "mmengine_infinite",
                "ultralytics", "fastai"]
    SHUFFLES += ["with_lightning", "with_trainer", "of_timm", "of_mmengine", "of_ultralytics"]
    RANKS += [2]
JOBS = [pytest.param(ALL_PYTHON, ranks, LOADERS, id=f"PyTorch on {ranks}") for ranks in RANKS]
if KERAS_PYTHON:
    JOBS.append(pytest.param(KERAS_PYTHON, 1, ["keras", "keras_repeated"], id="Keras"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Tiny pictures with padding after them, so that the data are large and decoding is quick."""
    root, rng = tmp_path_factory.mktemp("frameworks") / "photos", random.Random(1)

    def write(path):
        picture = io.BytesIO()
        Image.frombytes("RGB", (16, 16), rng.randbytes(768)).save(picture, "JPEG")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture.getvalue() + rng.randbytes(FILE_BYTES) + b"\xff\xd9")

    names = [f"class{number * CLASSES // FILES}/{number:05}.jpg" for number in range(FILES)]
    for name in names:
        write(root / "images" / name)
        label = (root / "labels" / name).with_suffix(".txt")
        label.parent.mkdir(parents=True, exist_ok=True)
        label.write_text(f"0 0.5 0.5 {rng.uniform(0.3, 0.9)} 0.5\n")
    for name in names[::4]:
        write(root / "masks" / os.path.basename(name))
    rng.shuffle(names)
    (root / "coco.json").write_text(json.dumps({"annotations": [], "images": [
        {"id": number, "file_name": name} for number, name in enumerate(names)]}))
    (root / "mmengine.json").write_text(json.dumps(
        {"metainfo": {}, "data_list": [{"img_path": name} for name in names]}))
    return root, pack(root)


def launcher(python, ranks):
    python = python or python_with("current")
    if ranks == 1:
        return [python]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [python, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}",
            "--master_addr=127.0.0.1", f"--master_port={port}"]


def run_cases(prefix, python, ranks, script, root, cases, scratch):
    """Gives each rank's results, and our warnings."""
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    scratch.mkdir()
    result = subprocess.run(
        [*prefix, *launcher(python, ranks), SOURCE_DIR / "tests" / script, root, scratch / "out",
         *cases], capture_output=True, text=True, timeout=900, env={
            **os.environ, "STRIDEFS": str(STRIDEFS), "GLOO_SOCKET_IFNAME": "lo",
            "HF_HOME": str(scratch), "HF_HUB_OFFLINE": "1", "YOLO_OFFLINE": "true",
            "YOLO_CONFIG_DIR": str(scratch), "KERAS_HOME": str(scratch),
            "FASTAI_HOME": str(scratch)})
    assert result.returncode == 0, result.stderr[-6000:]
    return ([json.loads((scratch / f"out.{rank}").read_text()) for rank in range(ranks)],
            [line for line in result.stderr.splitlines() if "stridefs: warning" in line])


def under_run(image, folder, *options):
    return [STRIDEFS, "run", "-o", "memory=64M,listing=source", *options, image, folder, "--"]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("python, ranks, cases", JOBS)
def test_loaders_are_foreseen_and_unchanged(python, ranks, cases, photos, tmp_path):
    (root, image), folder = photos, tmp_path / "mount"
    mounted, warnings = run_cases(under_run(image, folder), python, ranks, "frameworks.py", folder,
                                  cases, tmp_path / "mounted")
    foreseen = {name: counts["predicted_reads"] / counts["reads"]
                for name, counts in mounted[0].items()}
    for name, counts in mounted[0].items():
        fetched = (counts["storage_bytes"] + counts["page_cache_bytes"]) / counts["read_bytes"]
        print(f"{name}, {ranks} ranks: {foreseen[name]:.1%} of {counts['reads']} reads foreseen, "
              f"{fetched:.2f} times as much fetched")
    loose, _ = run_cases([], python, ranks, "frameworks.py", root, cases, tmp_path / "loose")

    assert not warnings
    assert not [name for name in cases for ours, theirs in zip(mounted, loose)
                if ours[name]["digest"] != theirs[name]["digest"]]
    assert not {name: share for name, share in foreseen.items() if share < 0.95}
    assert min(counts["reads"] for counts in mounted[0].values()) > FILES // 2


def runs_of(numbers):
    ordered = sorted(numbers)
    return 1 + sum(later - earlier > 1 for earlier, later in zip(ordered, ordered[1:]))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("ranks", RANKS)
def test_extents_replace_their_shuffles_and_resume(ranks, photos, tmp_path):
    folder = tmp_path / "mount"
    prefix = under_run(photos[1], folder, "--shuffle=extents", "--window=8M")
    by_rank, warnings = run_cases(prefix, ALL_PYTHON, ranks, "resuming.py", folder, SHUFFLES,
                                  tmp_path / "scratch")
    assert all("sorted by class" in warning for warning in warnings)
    for name in SHUFFLES:
        epochs = [results[name]["whole"] for results in by_rank]
        assert set(sum(epochs, [])) == set(range(FILES)), name
        assert sum(map(len, epochs)) < FILES + 64, name
        # Half of an exact shuffle lies in 750 runs or more.
        assert max(runs_of(epoch[:len(epoch) // 2]) for epoch in epochs) < 200, name
        if name.startswith("with"):
            assert [results[name]["resumed"] for results in by_rank] == epochs, name


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("fuse", ["yes", "no"])
def test_loaders_write_beside_their_data(fuse, photos, tmp_path):
    folder, work = tmp_path / "mount", tmp_path / "work"
    prefix = under_run(photos[1], folder, f"-ofuse={fuse},changes={work}")
    cases = ["ultralytics", "trainer_cached_beside"]
    rounds, written = [], []
    for name in "first", "second":
        [results], warnings = run_cases(prefix, ALL_PYTHON, 1, "frameworks.py", folder, cases,
                                        tmp_path / name)
        assert not warnings
        assert all(each["predicted_reads"] >= 0.95 * each["reads"] > 0 for each in results.values())
        rounds.append(results["trainer_cached_beside"]["digest"])
        written.append({path: path.stat().st_mtime_ns for path in work.rglob("*")
                        if path.suffix in (".cache", ".arrow")})
    assert {path.suffix for path in written[0]} == {".cache", ".arrow"}
    assert written[0] == written[1] and rounds[0] == rounds[1]


if not ALL_PYTHON:
    del test_loaders_write_beside_their_data
