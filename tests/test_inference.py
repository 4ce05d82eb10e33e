"""Shuffle inference against real DataLoaders: their traces, and through a real mount."""

import json
import os
import subprocess

import pytest

from bench.storage import slow_file
from support import SOURCE_DIR, STRIDEFS, infer, mounted, need, pack
from trees import make_image_folder


def run_loaders(python, *arguments):
    return json.loads(subprocess.check_output(
        [python, "-B", SOURCE_DIR / "tests/shuffled_loaders.py", *arguments], timeout=280))


@pytest.fixture(scope="module")
def awkward_tree(tmp_path_factory):
    """An ImageFolder in which every rule of torchvision's listing matters."""
    root = tmp_path_factory.mktemp("awkward") / "data"
    folders = ["train/a", "train/a/s", "train/a/s-b", "train/a/s/t", "train/a-b", "train/.hidden",
               "train/B", "train/é", "train/z/x.jpg", "elsewhere", "val/a"]
    extensions = [".jpg", ".JPEG", ".jpg", ".png", ".txt", ".jpg", ".webp", ".jpg.bak"]
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for number in range(262):
            name = f"{'.' if number % 50 == 0 else ''}{number}{extensions[number % 8]}"
            (root / folder / name).touch()
    (root / "train/top.jpg").touch()
    (root / "train/linked").symlink_to("../elsewhere")
    (root / "train/B/link.png").symlink_to("../../val/a/2.jpg")
    (root / "train/B/twice.png").symlink_to("../a/2.jpg")
    os.link(root / "val/a/5.jpg", root / "train/é/hard.jpg")
    os.link(root / "train/a/5.jpg", root / "train/é/hard_twice.jpg")
    return root, pack(root)


def test_the_orders_of_real_loaders_are_inferred(python, awkward_tree):
    root, image = awkward_tree
    sieved = ["unseeded", "no_workers", "persistent", "split"]
    guessed = ["generator", "persistent_generator", "seeded_script", "distributed"]
    traces = run_loaders(python, "traces", root, *sieved, *guessed)
    for name, epochs in traces.items():
        counts = infer(image, *epochs, hold=800 if name in sieved else 0)
        assert max(each.blind for each in counts) <= (830 if name in sieved else 200), name
        assert min(each.opens for each in counts) > 300, name
        if name in ("distributed", "split"):
            # The validation slice takes 12 opens of each worker, and the next epoch none.
            assert counts[-1].blind <= (24 if name == "split" else 0), name


@pytest.fixture(scope="module")
def large_tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("large") / "data"
    make_image_folder(root / "train", files=6000, size=14_000)
    make_image_folder(root / "val", files=100, size=14_000)
    return root, pack(root)


def test_a_mount_predicts_real_loaders_and_serves_the_same_batches(python, large_tree, tmp_path):
    source, image = large_tree
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    with slow_file(image, tmp_path / "disk") as disk:
        with mounted(disk.path, tmp_path / "mount", "memory=64M") as mount:
            results = run_loaders(python, "train", source, mount, STRIDEFS)
    for name, epochs in results.items():
        for epoch in epochs:
            share = 0.5 if name == "small_batches" else 0.85
            assert epoch["same_batches"], name
            assert epoch["predicted_reads"] >= share * epoch["reads"] > 1000, (name, epoch)
            assert ("distributed" if name == "distributed" else "shuffle") in epoch["predictors"]
