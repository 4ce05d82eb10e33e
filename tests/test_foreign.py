"""Images that mksquashfs made."""

import json
import os
import random
import shutil
import stat
from pathlib import Path

import pytest

from image_format import Image, flip
from support import KIB, mounted, pack, squash, stridefs
from trees import assert_same_tree, describe, make_tree

RAW = ["-noI", "-noD", "-noF", "-noId"]
REPRODUCIBLE = ["-mkfs-time", "0", "-all-time", "0"]
VARIANTS = {
    "gzip": [],
    "xz": ["-comp", "xz"],
    "lz4": ["-comp", "lz4"],
    "lzo": ["-comp", "lzo", "-Xalgorithm", "lzo1x_1"],
    "zstd": ["-comp", "zstd", "-Xcompression-level", "1"],
    "4K blocks and tails": ["-comp", "lz4", "-b", "4K", "-always-use-fragments"],
    "32K blocks": ["-comp", "lz4", "-b", "32K"],
    "1M blocks": ["-comp", "lz4", "-b", "1M"],
    "tails": ["-comp", "lz4", "-b", "256K", "-always-use-fragments"],
    "raw tails": [*RAW, "-b", "256K", "-always-use-fragments"],
    "no fragments, no padding": ["-comp", "lz4", "-no-fragments", "-nopad", "-no-exports"],
}


def index_of(image):
    return Path(f"{image}.stridefs-index")


def info(image):
    result = stridefs("info", "--json", image)
    return {**json.loads(result.stdout), "said": result.stderr}


def write_files(root, **files):
    root.mkdir(exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content)
    return root


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = make_tree(tmp_path_factory.mktemp("foreign") / "tree", seed=6, entries=70)
    with open(root / "sparse", "wb") as file:
        file.seek(2100 * KIB)
        file.write(b"tail" * 25 * KIB)
    return root


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request, source):
    return squash(source, source.parent / request.param, *VARIANTS[request.param])


@pytest.fixture
def image(source, tmp_path):
    return squash(source, tmp_path / "image.squashfs", "-comp", "lz4")


def test_it_mounts_as_it_is(source, variant, tmp_path):
    with mounted(variant, tmp_path / "mnt") as folder:
        assert_same_tree(source, folder)


def test_it_reads_the_same_through_a_stored_index(source, variant, tmp_path):
    image = shutil.copy(variant, tmp_path / "image")
    stridefs("index", image)
    assert image.read_bytes() == variant.read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["image", "image.stridefs-index"]
    found = info(image)
    assert (found["index"], found["checksums"], found["said"]) == ("beside", True, "")
    stridefs("verify", image)
    stridefs("extract", image, tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


def test_its_index_is_as_the_format_says(source, tmp_path):
    image = squash(source, tmp_path / "image", "-b", "16K", "-Xcompression-level", "1")
    stridefs("index", image)
    reader = Image(image, index_of(image))
    assert reader.paths.keys() == describe(source).keys() and reader.step == 16 * KIB
    for path in reader.files():
        assert reader.read(path) == (source / os.fsdecode(path)).read_bytes()
    offsets = [reader.blocks(reader.node(rank.node))[0].offset for rank in reader.disk_order()]
    assert offsets == sorted(offsets)


def test_the_lack_of_checksums_is_said(image):
    found = info(image)
    assert (found["index"], found["checksums"]) == ("memory", False)
    assert "no checksums until 'stridefs index'" in found["said"]
    assert "without checksums" in stridefs("verify", image).stdout


def test_an_index_protects_the_data(image):
    stridefs("index", image)
    offsets = [5000, 300_000]
    damaged = Image(image, index_of(image)).files_at(offsets)
    flip(image, *offsets)
    report = json.loads(stridefs("verify", "--json", image, status=1).stdout)
    assert {os.fsencode(entry["path"]) for entry in report["damaged"]} == damaged


def test_index_refuses_data_that_do_not_unpack_and_keeps_the_old_index(tmp_path):
    image = squash(write_files(tmp_path / "tree", notes=b"text " * 9999), tmp_path / "image")
    stridefs("index", image)
    before = index_of(image).read_bytes()
    flip(image, 110)
    assert "damaged: notes" in stridefs("index", image, status=1).stderr
    assert index_of(image).read_bytes() == before


def test_devices_pipes_and_sockets_are_listed(tmp_path):
    specials = ["-p", "tty c 620 0 0 4 1", "-p", "disk b 660 0 0 8 0", "-p", "pipe i 640 0 0 f",
                "-p", "socket i 600 0 0 s"]
    image = squash(write_files(tmp_path / "tree"), tmp_path / "image", *specials)
    assert [line.split()[0] for line in stridefs("ls", "-l", image).stdout.splitlines()] == [
        "brw-rw----", "prw-r-----", "srw-------", "crw--w----"]
    assert "device files left out: 2" in stridefs("extract", image, tmp_path / "out").stderr
    assert sorted(os.listdir(tmp_path / "out")) == ["pipe", "socket"]
    with mounted(image, tmp_path / "mnt") as folder:
        assert stat.S_ISCHR((folder / "tty").stat().st_mode)
        assert stat.S_ISFIFO((folder / "pipe").stat().st_mode)


def test_a_large_folder_and_many_fragments(tmp_path):
    files = {f"{number:030}": b"%d" % number * 300 for number in range(3000)}
    image = squash(write_files(tmp_path / "tree", **files), tmp_path / "image", "-b", "4K")
    stridefs("extract", image, tmp_path / "out")
    assert_same_tree(tmp_path / "tree", tmp_path / "out")


def test_a_file_beyond_four_gibibytes(tmp_path):
    image = squash(write_files(tmp_path / "tree"), tmp_path / "image", "-b", "1M", "-comp", "lz4",
                   "-p", f"huge f 644 0 0 head -c {2**32 + 5} /dev/zero; printf end")
    stridefs("extract", image, tmp_path / "out")
    with open(tmp_path / "out/huge", "rb") as file:
        file.seek(2**32)
        assert file.read() == bytes(5) + b"end"


def test_the_index_is_found_through_a_link_to_the_image(image, tmp_path):
    stridefs("index", image)
    (tmp_path / "latest").symlink_to(image)
    assert info(tmp_path / "latest")["index"] == "beside"


@pytest.mark.parametrize("mode, index_mode", [(0o400, 0o600), (0o640, 0o640), (0o666, 0o644)])
def test_an_index_is_no_more_open_than_its_image(image, mode, index_mode):
    os.chmod(image, mode)
    stridefs("index", image, umask=0o022)
    assert os.stat(f"{image}.stridefs-index").st_mode & 0o777 == index_mode


def test_an_index_is_not_taken_for_its_image(image):
    stridefs("index", image)
    assert "it is an index" in stridefs("ls", index_of(image), status=1).stderr


def test_our_own_image_needs_no_index(tmp_path):
    image = pack(write_files(tmp_path / "tree", a=b"1"))
    assert "has its index already" in stridefs("index", image).stderr
    assert not index_of(image).exists()


@pytest.mark.parametrize("second_name", ["b", "longer"])
def test_a_stale_index_is_noticed_and_rebuilt(tmp_path, second_name):
    """With a name of the same length, even the superblock stays the same."""
    image = squash(write_files(tmp_path / "1", a=b"1"), tmp_path / "image", *RAW, *REPRODUCIBLE)
    stridefs("index", image)
    squash(write_files(tmp_path / "2", **{second_name: b"1"}), image, "-noappend", *RAW,
           *REPRODUCIBLE)
    result = stridefs("ls", image)
    assert result.stdout == second_name + "\n" and "warning" in result.stderr
    assert "stale" in result.stderr
    stridefs("index", image)
    assert info(image)["said"] == ""


@pytest.mark.parametrize("cut", [0, 100, 17000])
def test_a_truncated_index_is_noticed_and_rebuilt(image, cut):
    stridefs("index", image)
    os.truncate(index_of(image), cut)
    found = info(image)
    assert found["index"] == "memory" and "warning" in found["said"]


@pytest.mark.parametrize("added_bytes", [10, 500 * KIB])
def test_our_image_after_mksquashfs_appended_to_it(tmp_path, added_bytes):
    root = make_tree(tmp_path / "tree", seed=3, entries=30)
    image = pack(root)
    added = write_files(tmp_path / "added", zzz=random.Random(0).randbytes(added_bytes))
    squash(added, image)
    shutil.copy2(added / "zzz", root)
    found = info(image)
    assert found["index"] == "memory" and "stridefs index" in found["said"]
    stridefs("extract", image, tmp_path / "out")
    assert_same_tree(root, tmp_path / "out")
    stridefs("index", image)
    assert (info(image)["index"], info(image)["said"]) == ("beside", "")


def test_identity_follows_data_that_change_under_the_same_tables(tmp_path):
    image, identities = tmp_path / "image", []
    for content in (b"one", b"two"):
        squash(write_files(tmp_path / "tree", a=content), image, "-noappend", *RAW, *REPRODUCIBLE)
        index_of(image).unlink(missing_ok=True)
        identities.append(info(image)["identity"])
        assert info(image)["identity"] == identities[-1]
        stridefs("index", image)
        identities.append(info(image)["identity"])
    assert len(set(identities)) == 4


def test_a_truncated_image_is_refused(image):
    os.truncate(image, image.stat().st_size // 2)
    assert "truncated" in stridefs("ls", image, status=1).stderr


def test_legacy_lzma_is_refused_by_name(tmp_path):
    image = squash(write_files(tmp_path / "tree", a=b"1"), tmp_path / "image", "-comp", "lzma")
    assert "legacy lzma compressor" in stridefs("ls", image, status=1).stderr


@pytest.mark.parametrize("options", [RAW, []], ids=["raw", "gzip"])
def test_damaged_tables_give_an_error_and_no_crash(tmp_path, options):
    root = make_tree(tmp_path / "tree", seed=9, entries=12)
    image = squash(root, tmp_path / "image", *options, *REPRODUCIBLE)
    superblock = image.read_bytes()[:96]
    start, end = (int.from_bytes(superblock[at:at + 8], "little") for at in (64, 40))
    rng, refused = random.Random(1), 0
    for offset in rng.sample(range(96), 30) + rng.sample(range(start, end), 100):
        bits = rng.choice([1, 0x80, 0xff])
        flip(image, offset, bits=bits)
        result = stridefs("ls", "-lR", image, status=None, timeout=30)
        assert result.returncode in (0, 1) and len(result.stderr.splitlines()) == 1, result.stderr
        refused += result.returncode
        flip(image, offset, bits=bits)
    assert refused >= 30


def test_a_folder_inside_itself_is_refused(tmp_path):
    (tmp_path / "tree/inner").mkdir(parents=True)
    image = squash(tmp_path / "tree", tmp_path / "image", *RAW)
    data = bytearray(image.read_bytes())
    entry = data.index(b"inner") - 8
    data[entry:entry + 2] = data[32:34]  # the root's place in the inode table
    image.write_bytes(data)
    assert "an inode occurs twice" in stridefs("ls", "-R", image, status=1).stderr


def test_what_cannot_be_opened_is_named_for_what_it_is(tmp_path):
    lzma = squash(write_files(tmp_path / "tree", a=b"a"), tmp_path / "old", "-comp", "lzma")
    for content, words in [
            (lzma.read_bytes(), "legacy lzma compressor; unpack it with 'unsquashfs'"),
            (b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0" + bytes(5000), "an Apptainer SIF"),
            (b"<html>Quota exceeded</html>", "it begins with '<html>Quota exceeded</html>'"),
            (bytes(5000), r"it begins with '\x00'")]:
        (tmp_path / "image").write_bytes(content)
        assert words in stridefs("ls", tmp_path / "image", status=1).stderr
