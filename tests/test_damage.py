"""Damaged, truncated and forged images give the right bytes or an error with its cause."""

import contextlib
import errno
import json
import os
import random
import shutil
import stat
import subprocess

import pytest

from image_format import FOOTER, PAGE, Image, flip
from support import KIB, MIB, mounted, pack, stats, stridefs
from trees import assert_same_tree, describe, make_image_folder, make_tree, read


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its index has several pages."""
    root = make_tree(tmp_path_factory.mktemp("damage") / "tree", seed=7, entries=60)
    make_image_folder(root / "many", files=900, size=40, classes=6)
    return root


@pytest.fixture(scope="module")
def sound(source):
    return Image(pack(source))


@pytest.fixture
def image(sound, tmp_path):
    return shutil.copy(sound.path, tmp_path / "copy.sqfs")


def verify(image):
    report = json.loads(stridefs("verify", "--json", image, status=1).stdout)
    assert not report["intact"]
    for kind in ("file", "folder"):
        report[kind] = {os.fsencode(entry["path"]) for entry in report["damaged"]
                        if entry["type"] == kind}
    return report


def unreadable(source, folder, paths):
    """Reads each file. Each that does not give its source's bytes has to give EIO."""
    failed = set()
    for path in paths:
        try:
            assert read(folder / os.fsdecode(path)) == read(source / os.fsdecode(path))
        except OSError as error:
            assert error.errno == errno.EIO, path
            failed.add(path)
    return failed


def data_offsets(sound, seed, count):
    return random.Random(seed).sample(range(96, sound.footer.data_end), count)


@pytest.mark.parametrize("seed", range(3))
def test_verify_and_extract_name_exactly_the_damaged_files(source, sound, image, tmp_path, seed):
    offsets = data_offsets(sound, seed, 12)
    damaged = sound.files_at(offsets)
    flip(image, *offsets)

    report = verify(image)
    assert report["file"] == damaged and not report["index_damaged"]
    assert len(stridefs("verify", image, status=1).stdout.splitlines()) == len(damaged)

    errors = stridefs("extract", image, tmp_path / "out", status=1).stderr
    assert errors.count("left out") == len(damaged)
    assert describe(tmp_path / "out") == {path: entry for path, entry in describe(source).items()
                                          if path not in damaged}


def test_verify_finds_damage_in_the_squashfs_tables(sound, image):
    flip(image, sound.footer.data_end + 10)
    report = verify(image)
    assert report["tables_damaged"] and report["damaged"] == []


def test_a_damaged_index_page_loses_only_what_it_describes(source, sound, image, tmp_path):
    expected = describe(source, metadata=False)
    assert len(sound.page_starts()) >= 4
    for number, start in enumerate(sound.page_starts()):
        flip(image, start + 100)
        report = verify(image)
        assert report["index_damaged"]
        result = stridefs("extract", image, tmp_path / str(number), status=None)
        assert result.stderr.count(f"page {number + 1} of") == 1
        found = describe(tmp_path / str(number), metadata=False)
        assert found.items() <= expected.items()
        lost = expected.keys() - found.keys()
        assert result.returncode == bool(lost)
        assert all(path in report["file"] or b"." in report["folder"] or
                   any(path.startswith(folder + b"/") for folder in report["folder"])
                   for path in lost)
        flip(image, start + 100)


def test_a_page_in_the_wrong_place_is_damage(sound, image):
    first, second = sound.page_starts()[1:3]
    data = bytearray(sound.data)
    data[first:first + PAGE] = data[second:second + PAGE]
    image.write_bytes(data)
    assert "page 2 of" in stridefs("verify", image, status=1).stderr


def test_any_flip_in_the_superblock_or_the_footer_is_refused(sound, image):
    size = len(sound.data)
    for offset in [*range(0, 96, 4), *range(size - FOOTER, size - 20, 211), size - 20, size - 1]:
        flip(image, offset)
        assert "damaged" in stridefs("info", image, status=1).stderr
        flip(image, offset)


def test_a_truncated_image_is_refused(sound, image):
    size, pages = len(sound.data), sound.footer.pages_offset
    for length in (size - 1, size - FOOTER, pages + 40, sound.footer.data_end, 4096, 96, 50):
        os.truncate(image, length)
        assert "truncated" in stridefs("ls", image, status=1).stderr


@pytest.mark.parametrize("content, cause", [
    (b"", "empty"), (b"hello", "not a stridefs or SquashFS image"),
    (b"PK\3\4" * 5000, "not a stridefs or SquashFS image"),
    (b"hsqs".ljust(28, b"\0") + b"\3\0\1\0".ljust(5000, b"\0"), "SquashFS 3.1")],
    ids=["empty", "short", "zip", "old"])
def test_another_kind_of_file_is_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    for command in ("info", "ls", "verify", "index"):
        message = stridefs(command, tmp_path / "file", status=1).stderr
        assert cause in message and str(tmp_path / "file") in message


@pytest.mark.parametrize("harm", [flip, os.truncate])
def test_index_rescues_an_image_that_lost_its_footer(source, sound, image, tmp_path, harm):
    harm(image, len(sound.data) - 3000)
    stridefs("verify", image, status=1)
    stridefs("index", image)
    stridefs("extract", image, tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


@pytest.fixture
def forged(tmp_path):
    """An image to edit, whose link `a` leads to the folder `outside` once it is extracted."""
    root = tmp_path / "tree"
    (root / "b/c").mkdir(parents=True)
    (root / "b/payload").write_bytes(random.Random(0).randbytes(100 * KIB))
    (root / "b/second").write_text("text " * 500)
    (root / "xxxoutside").mkdir()
    (root / "a").symlink_to("xxxoutside")
    (tmp_path / "outside").mkdir()
    image = Image(pack(root))
    image.stream[image.text_place(image[b"a"].first, 3)] = b"../"
    return image


def assign(path, **fields):
    def change(image):
        for field, value in fields.items():
            setattr(image[path], field, image.paths.get(value, value))
    return change


def assign_block(path, **fields):
    def change(image):
        for field, value in fields.items():
            setattr(image.blocks(image[path])[0], field, value)
    return change


FORGERIES = {
    "name with a slash": lambda image: image.rename(b"xxxoutside", b"x/../../z"),
    "name through a link": lambda image: image.rename(b"xxxoutside", b"a/z"),
    "name of two dots": lambda image: image.rename(b"b/payload", b".."),
    "name with a NUL": lambda image: image.rename(b"b/payload", b"pa\0d"),
    "empty name": lambda image: image.rename(b"b/payload", b""),
    "link and folder of one name": lambda image: image.rename(b"b", b"a"),
    "names out of order": lambda image: image.rename(b"b/second", b"d"),
    "name beyond the names": assign(b"b/payload", name_offset=2**39),
    "file inside a link": assign(b"b/payload", parent=b"a"),
    "folder inside itself": assign(b"b/c", size=1, first=b"b/c"),
    "folder above its parent": assign(b"b/c", size=1, first=b"b"),
    "entries of two folders": assign(b"xxxoutside", size=2, first=b"b/c"),
    "entries beyond the nodes": assign(b"b", size=2**64 - 1),
    "size beyond the blocks": assign(b"b/payload", size=2**64 - 1),
    "unknown type": assign(b"b/payload", mode=0o644),
    "hard link to a link": assign(b"b/payload", inode=b"a"),
    "hard link to a later node": assign(b"b/payload", inode=b"b/second"),
    "target too long": assign(b"a", size=5000),
    "block beyond the data": assign_block(b"b/payload", offset=2**64 - 10),
    "raw block too short": assign_block(b"b/payload", stored_bytes=10),
    "unknown codec": assign_block(b"b/payload", codec=9),
    "raw bytes called xz": assign_block(b"b/payload", codec=4),
    "skip beyond the block": assign_block(b"b/second", skip_bytes=900 * KIB),
    "folder in the disk order": lambda image: setattr(image.disk_order()[0], "node", 2),
    "file twice in the disk order":
        lambda image: setattr(image.disk_order()[0], "node", image.disk_order()[1].node),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_index_is_caught_and_stays_inside_the_target(forged, tmp_path, forgery):
    FORGERIES[forgery](forged)
    forged.save()
    verify(forged.path)
    assert stridefs("ls", "-lR", forged.path, status=None).returncode in (0, 1)
    before = describe(tmp_path)
    assert stridefs("extract", forged.path, tmp_path / "out", status=None).returncode in (0, 1)
    assert {path: entry for path, entry in describe(tmp_path).items()
            if path.split(b"/")[0] != b"out"} == before


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_mount_outlives_a_forged_index(forged, tmp_path, forgery):
    FORGERIES[forgery](forged)
    forged.save()
    with mounted(forged.path, tmp_path / "mnt") as folder:
        subprocess.run(["grep", "-rcs", "x", folder], stdout=subprocess.DEVNULL, timeout=30)
        with contextlib.suppress(OSError):
            assert read(folder / "b/payload") == read(tmp_path / "tree/b/payload")
        assert stats(folder)


def test_a_link_that_leads_outside_is_extracted_as_a_link(forged, tmp_path):
    forged.save()
    stridefs("verify", forged.path)
    os.utime(tmp_path / "outside", (5, 5))
    stridefs("extract", forged.path, tmp_path / "out")
    assert os.readlink(tmp_path / "out/a") == "../outside"
    assert (tmp_path / "outside").stat().st_mtime == 5


@pytest.mark.parametrize("seed", range(2))
def test_a_mount_gives_eio_for_exactly_the_damaged_files(source, sound, image, tmp_path, seed):
    offsets = data_offsets(sound, seed, 20)
    flip(image, *offsets)
    with mounted(image, tmp_path / "mnt") as folder:
        for _ in range(2):
            assert unreadable(source, folder, sound.files()) == sound.files_at(offsets)


@pytest.mark.parametrize("seed", range(6))
def test_a_mount_outlives_flips_all_over_its_image(source, sound, image, tmp_path, seed):
    pages = sound.page_starts()[1:]
    flip(image, pages[seed % len(pages)] + seed * 1000,
         *random.Random(seed).sample(range(96, pages[0] - PAGE), 10))
    report = verify(image)
    with mounted(image, tmp_path / "mnt") as folder:
        failed = unreadable(source, folder, sound.files())
        assert failed >= report["file"] & set(sound.files())
        assert all(path in report["file"] or b"." in report["folder"] or
                   any(path.startswith(lost + b"/") for lost in report["folder"])
                   for path in failed)
        assert stat.S_ISDIR(folder.stat().st_mode) and stats(folder)


def test_mount_refuses_a_truncated_image(sound, image, tmp_path):
    os.truncate(image, len(sound.data) - 1)
    (tmp_path / "mnt").mkdir()
    assert "truncated" in stridefs("mount", image, tmp_path / "mnt", status=1).stderr
    assert not os.path.ismount(tmp_path / "mnt")


@pytest.mark.parametrize("change", ["truncated", "overwritten", "renamed over"])
def test_an_image_that_changes_under_a_mount_gives_no_wrong_byte(tmp_path, change):
    old = make_image_folder(tmp_path / "old", files=40, size=MIB // 8, seed=1)
    new = make_image_folder(tmp_path / "new", files=40, size=MIB // 8, seed=2)
    image, other = pack(old), pack(new)
    paths = Image(image).files()
    with mounted(image, tmp_path / "mnt") as folder:
        assert unreadable(old, folder, paths[:1]) == set()
        if change == "truncated":
            os.truncate(image, MIB)
        elif change == "overwritten":
            shutil.copyfile(other, image)
        else:
            other.rename(image)
        failed = unreadable(old, folder, paths[::-1])
        assert (paths[-1] in failed) == (change != "renamed over")
        assert stats(folder)
