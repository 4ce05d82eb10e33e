"""Format 1 stays readable, and is what docs/format.md says."""

import hashlib
import json
import os
import shutil
import stat

import pytest

from image_format import HOLE, RAW, ZSTD, Image, xxh3
from support import KIB, SOURCE_DIR, mounted, pack, stridefs
from trees import assert_same_tree, describe, make_tree

# Packed once from fixture_tree(). Never pack it again: it stands for the images that users have.
FIXTURE = SOURCE_DIR / "tests/data/format1.sqfs"
FIXTURE_IDENTITY = "11d38e0c4415878a7578b2e6dedba33d"


def fixture_tree(root):
    noise = hashlib.shake_128(b"format 1").digest(3000)
    files = {
        "empty": b"",
        "mixed": b"0123456789abcdef" * 4 * KIB + bytes(64 * KIB) + noise[:1000],
        "train/cat/1.jpg": noise[1000:],
        "train/cat/copy.jpg": noise[1000:],
        "train/dog/a.txt": b"woof " * 50,
        "train/dog/b.txt": b"bark " * 60,
        os.fsdecode(b"\xff name\n"): b"odd",
    }
    (root / "val").mkdir(parents=True)
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    os.link(root / "mixed", root / "train/linked")
    (root / "latest").symlink_to("train/cat")
    for number, path in enumerate([root, *sorted(root.rglob("*"))]):
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() else 0o600 if path.name == "empty" else 0o644)
        os.utime(path, (0, 1_700_000_000 + number), follow_symlinks=False)
    return root


def assert_reads_as(image, source):
    assert image.paths.keys() == describe(source).keys()
    for path in image.paths:
        original, node = source / os.fsdecode(path), image[path]
        status = original.lstat()
        assert (node.mode, node.mtime) == (status.st_mode, int(status.st_mtime))
        assert node.links == status.st_nlink or stat.S_ISDIR(node.mode)
        if stat.S_ISREG(node.mode):
            assert image.read(path) == original.read_bytes()
        elif stat.S_ISLNK(node.mode):
            assert image.read(path) == os.fsencode(os.readlink(original))


def test_the_fixture_is_read_exactly(tmp_path):
    expected = fixture_tree(tmp_path / "expected")
    assert json.loads(stridefs("info", "--json", FIXTURE).stdout)["identity"] == FIXTURE_IDENTITY
    stridefs("verify", FIXTURE)
    stridefs("extract", FIXTURE, tmp_path / "out")
    assert_same_tree(expected, tmp_path / "out")
    with mounted(FIXTURE, tmp_path / "mnt") as folder:
        assert_same_tree(expected, folder)


def test_the_fixture_has_every_kind_of_block(tmp_path):
    image = Image(FIXTURE)
    assert_reads_as(image, fixture_tree(tmp_path / "expected"))
    blocks = [block for path in image.files() for block in image.blocks(image[path])]
    assert {block.codec for block in blocks} == {RAW, ZSTD, HOLE}
    assert any(block.skip_bytes for block in blocks)


@pytest.mark.parametrize("order", ["path", "shuffled"])
def test_pack_writes_what_the_specification_says(tmp_path, order):
    source = make_tree(tmp_path / "tree", seed=12)
    image = Image(pack(source, "--order", order))
    assert_reads_as(image, source)

    start, end = (int.from_bytes(image.data[at:at + 8], "little") for at in (64, 40))
    assert image.footer.tables_checksum == xxh3(image.data[start:end])
    assert image.footer.pages_offset == -(-end // 4096) * 4096

    ranked = [rank.node for rank in image.disk_order()]
    assert sorted(ranked) == sorted({image[path].inode for path in image.files()
                                     if image[path].size})
    offsets = [image.blocks(image.node(number))[0].offset for number in ranked]
    assert offsets == sorted(offsets)

    next_node = 1
    for folder in [image.node(0), *(image[path] for path in image.paths)]:
        if stat.S_ISDIR(folder.mode) and folder.size:
            assert folder.first == next_node
            next_node += folder.size


def test_a_newer_format_is_refused_clearly(tmp_path):
    image = tmp_path / "image"
    image.write_bytes(FIXTURE.read_bytes()[:-5000] + b"anything" * 99 + b"\2\0\0\0stridefs")
    for arguments in (["info"], ["index"], ["extract", tmp_path / "out"], ["mount", tmp_path]):
        message = stridefs(arguments[0], image, *arguments[1:], status=1).stderr
        assert "format 2" in message and "use a newer stridefs" in message


def test_unknown_sections_flags_and_fields_are_skipped(tmp_path):
    image = Image(shutil.copy(FIXTURE, tmp_path / "image"))
    image.slots[9].type, image.slots[9].offset, image.slots[9].size = 77, 9000, 100
    image.footer.flags |= 1 << 20
    image.footer.zeros = 12345
    image.save()
    stridefs("extract", image.path, tmp_path / "out")
    assert_same_tree(fixture_tree(tmp_path / "expected"), tmp_path / "out")
