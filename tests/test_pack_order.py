"""Where files lie in the image, and the order in which they are read from their own disk."""

import collections
import os
import random
import subprocess

import pytest

from bench.storage import new_volume, slow_volume
from bench.system import kernel_mount
from packing import read_files, refusal, tar_bytes, write_files
from support import KIB, MIB, need, need_root, pack, stridefs, tool


def noise_files(names, size=100):
    rng = random.Random(0)
    return {name: rng.randbytes(size) for name in names}


def stored_order(image, files):
    packed = image.read_bytes()
    return sorted(files, key=lambda name: packed.index(files[name]))


def test_path_order_is_a_folders_files_and_then_its_subfolders(tmp_path):
    expected = ["B", "a.jpg", "z", "a/10", "a/9", "a/0/x", "b/x"]
    files = noise_files(sorted(expected, reverse=True))
    assert stored_order(pack(write_files(tmp_path / "source", files)), files) == expected


def test_every_stretch_of_a_shuffled_image_is_a_fair_sample(tmp_path):
    sizes = {"common": 600, "usual": 300, "rare": 100}
    files = noise_files(f"{label}/{n:03}" for label, size in sizes.items() for n in range(size))
    source = write_files(tmp_path / "source", files)
    first, other = (stored_order(pack(source, "--force", "--order=shuffled", *seed), files)
                    for seed in ([], ["--seed=1"]))
    for start in range(0, 950, 7):
        counts = collections.Counter(name.split("/")[0] for name in first[start:start + 50])
        assert all(abs(counts[label] - size / 20) <= 3 for label, size in sizes.items())
    # Neighbours by name, such as the frames of one video, are parted too.
    assert max(int(name[-3:]) for name in first[:100] if name.startswith("common")) > 500
    assert len(set(first[:100]) & set(other[:100])) < 30


LISTS = {
    "plain": "d/2\nb\nd/1\n",
    "no final newline": "d/2\nb\nd/1",
    "Windows": "\ufeffd\\2\r\nb\r\nd\\1\r\n",
    "old Mac": "d/2\rb\rd/1\r",
    "find .": ".\n./d\n./d/2\n./b\n./d/1\n",
    "find source": "source\nsource/d/2\n./source/b\nsource//d/1\n",
    "absolute": "{source}/d/2\n{source}/b\n{source}/d/1\n",
    "typed": "# first\n\n  d/2 \n\t\n\"b\"\n'd/1'\t\n\n",
    "repeats": "d/2\nb\nd/2\nd/1\nb\n",
    "through links": "link/2\nb\nlink/1\n",
}


@pytest.mark.parametrize("form", LISTS)
def test_listed_files_come_first_however_the_list_was_saved(tmp_path, form):
    files = noise_files(["a", "b", "c", "d/1", "d/2", "d/3"])
    source = write_files(tmp_path / "source", {**files, "link": "d"})
    (tmp_path / "list").write_bytes(LISTS[form].format(source=source).encode())
    assert stridefs("pack", "--order", "list", "source/", "image", cwd=tmp_path).stderr == ""
    assert stored_order(tmp_path / "image", files) == ["d/2", "b", "d/1", "a", "c", "d/3"]


def test_a_listed_name_is_first_taken_as_it_stands(tmp_path):
    names = ["x ", "#y", "a\\b", '"x"', os.fsdecode(b"\xff"), "x", "a/b"]
    files = noise_files(names)
    (tmp_path / "list").write_bytes(os.fsencode("\n".join(names)))
    image = pack(write_files(tmp_path / "source", files), "--order", tmp_path / "list")
    assert stored_order(image, files) == names


def test_unknown_paths_are_named_and_a_useless_list_is_refused(tmp_path):
    source, listed = write_files(tmp_path / "source", {"a": b"1"}), tmp_path / "list"
    for content, complaint in [(b"", "names no file"), (b"a,3\n", "names no file"),
                               ("a\n".encode("utf-16"), "save it as UTF-8")]:
        listed.write_bytes(content)
        assert complaint in refusal(tmp_path / "image", "--order", listed, source)
    listed.write_text("a\nmissing\n")
    warnings = stridefs("pack", "--order", listed, source, tmp_path / "image").stderr
    assert f"{listed}:2: missing is not in the image" in warnings


@pytest.mark.parametrize("kind", ["plain", "compressed", "stream", "nested"])
def test_an_archive_stays_in_arrival_order_or_takes_the_order_asked_for(tmp_path, kind):
    names = [f"{label}/{n:02}" for label in "ba" for n in range(20, 0, -1)]
    files = noise_files(names, 5000)
    folder, source, image = (tmp_path / name for name in ("folder", "source", "image"))
    write_files(folder, files)
    members = files.items() if kind != "nested" else [
        (f"{label}.tar", tar_bytes((name[2:], files[name]) for name in names if name[0] == label))
        for label in "ba"]
    source.write_bytes(tar_bytes(members, "w:gz" if kind == "compressed" else "w"))
    (tmp_path / "list").write_text("b/07\na/19\n")

    def order_with(*options):
        with open(source) as stream:
            stridefs("pack", "--force", "--nested", *options, "-" if kind == "stream" else source,
                     image, stdin=stream)
        return stored_order(image, files)

    assert order_with() == names
    for order in "path", tmp_path / "list", "shuffled":
        expected = stored_order(pack(folder, "--force", "--order", order), files)
        assert order_with("--order", order) == expected
        assert order_with("--order", order, "--sweep=always") == expected
    assert read_files(image) == files


def test_shuffling_a_plain_tar_needs_no_temporary_room(tmp_path):
    need_root()
    files = noise_files(map(str, range(40)), 100 * KIB)
    (tmp_path / "plain").write_bytes(tar_bytes([("inner.tar", tar_bytes(files.items()))]))
    (tmp_path / "zipped").write_bytes(tar_bytes(files.items(), "w:gz", compresslevel=1))
    with kernel_mount("tmpfs", "small", tmp_path / "small", "size=1m"):
        options = ["--nested", "--order=shuffled", "--temp-dir", tmp_path / "small"]
        assert len(read_files(pack(tmp_path / "plain", *options))) == len(files)
        assert "--temp-dir" in refusal(tmp_path / "image", *options, tmp_path / "zipped")


@pytest.mark.parametrize("room", ["200m", "34m"])
def test_staging_takes_as_many_bins_and_passes_as_its_room_needs(tmp_path, room):
    need_root()
    rng = random.Random(5)
    noise = rng.randbytes(6 * MIB)
    sizes = [rng.randrange(2 * MIB) for _ in range(75)] + [5 * MIB]
    source = write_files(tmp_path / "source", {
        f"{rng.random()}": noise[number:number + size] for number, size in enumerate(sizes)})
    expected = pack(source, "--sweep=never").read_bytes()
    with kernel_mount("tmpfs", "room", tmp_path / "room", f"size={room}"):
        image = pack(source, "--force", "--sweep=always", "--temp-dir", tmp_path / "room")
    assert image.read_bytes() == expected


def test_staging_that_fits_in_memory_needs_no_room_beside_the_image(source, tmp_path):
    need_root()
    files = noise_files(map(str, range(30)), 100 * KIB)
    image = tmp_path / "small/image"
    with kernel_mount("tmpfs", "small", image.parent, "size=4m"):
        # More threads could hold all the data in their batches until the temporary file is gone.
        assert "No space left" in refusal(image, "--sweep=always", "--threads=1", "--temp-dir",
                                          image.parent, write_files(source, files))
        stridefs("pack", "--sweep=always", source, image)
        assert image.read_bytes() == pack(source, "--sweep=never").read_bytes()


@pytest.mark.parametrize("scattered", [True, False])
def test_a_hard_disk_is_read_with_few_seeks(tmp_path, scattered):
    need_root()
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    names = [f"class/{number:04}" for number in range(1000)]
    if scattered:
        random.Random(6).shuffle(names)
    files = noise_files(names, 50 * KIB)
    with new_volume(tmp_path / "volume", tmp_path / "source", 64 * MIB, len(files)) as source:
        expected = pack(write_files(source, files)).read_bytes()
    with slow_volume(tmp_path / "volume", source) as model:
        assert pack(source, "--force").read_bytes() == expected
        counters = model.counters()
        if scattered:
            pages = subprocess.check_output([tool("fincore"), "-noPAGES", *names], cwd=source)
            assert pages.split().count(b"0") > 0.9 * len(files), "the source stayed in the cache"
    assert counters.seeks < len(files) / 10 and counters.bytes < 1.1 * len(files) * 52 * KIB
