"""The order of a folder's entries: sorted, or as the source listed them."""

import io
import json
import os
import random
import tarfile

import pytest

from image_format import SOURCE_ORDER, Image, Record
from support import SOURCE_DIR, mounted, pack, stridefs
from trees import make_image_folder, make_tree

NOTICE = "-o listing=source"


def listings(root):
    return {os.path.relpath(folder, root): os.listdir(folder) for folder, _, _ in os.walk(root)}


def tar_of(path, names):
    with tarfile.open(path, "w") as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    return path


@pytest.mark.parametrize("seed, memory", [(1, "auto"), (2, "64M")])
def test_a_mount_lists_as_the_source_did_if_asked(seed, memory, source, image, tmp_path):
    make_tree(source, seed=seed, entries=80)
    make_image_folder(source / "wide", files=3000, size=20_000 * (seed - 1), classes=2)
    expected = listings(source)
    assert expected["wide/class000"] != sorted(expected["wide/class000"])
    assert stridefs("pack", source, image).stdout.count(NOTICE) == 1
    with mounted(image, tmp_path / "mount", "listing=source", f"memory={memory}") as folder:
        assert listings(folder) == expected
    with mounted(image, tmp_path / "mount") as folder:
        assert listings(folder) == {path: sorted(names, key=os.fsencode)
                                    for path, names in expected.items()}
    stridefs("verify", image)


def test_what_is_left_out_leaves_the_others_in_their_order(source, tmp_path):
    make_image_folder(source, files=200, size=1, classes=1)
    with mounted(pack(source, "--exclude", "*7.jpg"), tmp_path / "m", "listing=source") as folder:
        assert os.listdir(folder / "class000") == [
            name for name in os.listdir(source / "class000") if not name.endswith("7.jpg")]


def test_an_archive_lists_as_its_members_came(image, tmp_path):
    names = [f"{number:03}" for number in range(300)]
    assert NOTICE not in stridefs("pack", tar_of(tmp_path / "a.tar", names), image).stdout
    assert "warning" not in stridefs("run", "-olisting=source", image, tmp_path / "mount", "--",
                                     "true").stderr
    random.Random(1).shuffle(names)
    stridefs("pack", "--force", tar_of(tmp_path / "a.tar", names), image)
    with mounted(image, tmp_path / "mount", "listing=source") as folder:
        assert os.listdir(folder) == names


def test_without_the_record_equal_trees_give_equal_images(tmp_path):
    images = [pack(tar_of(tmp_path / f"{names}.tar", names), "--listing", "sorted")
              for names in ("ab", "ba")]
    assert images[0].read_bytes() == images[1].read_bytes()
    assert not json.loads(stridefs("info", "--json", images[0]).stdout)["source_order"]


@pytest.mark.fuse_only
def test_an_image_without_the_record_says_so(tmp_path):
    result = stridefs("run", "-olisting=source", SOURCE_DIR / "tests/data/format1.sqfs",
                      tmp_path / "mount", "--", "true")
    assert "does not record its source's order" in result.stderr


@pytest.mark.fuse_only
def test_run_does_not_settle_for_a_mount_with_sorted_listings(tmp_path):
    image = pack(tar_of(tmp_path / "a.tar", "ba"))
    with mounted(image, tmp_path / "mount") as folder:
        result = stridefs("run", "-olisting=source", image, folder, "--", "true", status=1)
    assert "with sorted listings" in result.stderr


@pytest.mark.parametrize("position", [0, 3, 2**32 - 1])
def test_verify_finds_an_order_that_repeats_an_entry_or_leaves_the_folder(position, tmp_path):
    forged = Image(pack(tar_of(tmp_path / "a.tar", "cab")))
    Record(forged.stream, forged.sections[SOURCE_ORDER].offset + 4, {"at": 4}).at = position
    forged.save()
    stridefs("verify", forged.path, status=1)


def test_other_values_are_refused(tmp_path):
    assert "source or sorted" in stridefs("pack", "--listing=no", "a", "b", status=2).stderr
    assert "sorted or source" in stridefs("mount", "-olisting=no", "a", "b", status=None).stderr
