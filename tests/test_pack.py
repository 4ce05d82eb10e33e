"""Packing a folder: what others read back, what is stored once, links, and bad input."""

import io
import os
import pty
import random
import re
import resource
import signal
import subprocess
import tarfile

import pytest
from PIL import Image

from bench.system import kernel_mount
from packing import READERS, opened, read_files, refusal, tar_bytes, write_files
from support import KIB, MIB, STRIDEFS, need_root, pack, stridefs, tool
from trees import assert_same_tree, make_image_folder, make_tree, random_bytes

# The superblock, the tables, their padding and the smallest index.
OVERHEAD = 32 * KIB


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("seed, compression", enumerate(["auto", "none", "zstd:7"]))
def test_every_reader_gives_back_a_random_tree(source, reader, seed, compression):
    make_tree(source, seed + 10 * READERS.index(reader))
    image = pack(source, "--compress", compression)
    stridefs("verify", image)
    with opened(image, reader) as folder:
        assert_same_tree(source, folder)


@pytest.mark.parametrize("reader", READERS)
def test_files_around_the_sizes_of_fragments_and_batches_read_back(source, reader):
    rng = random.Random(1)
    sizes = [size + step for size in (4 * KIB, 16 * KIB, MIB, 4 * MIB) for step in (-1, 0, 1)]
    write_files(source, {f"{size}": random_bytes(rng, size) for size in [*sizes, 8 * MIB, 63]})
    # Too short to be judged, and then no smaller in a fragment either.
    write_files(source, {f"noise/{number}": rng.randbytes(40) for number in range(900)})
    with opened(pack(source), reader) as folder:
        assert_same_tree(source, folder)


@pytest.mark.parametrize("reader", READERS)
def test_an_empty_folder_makes_an_empty_image(source, reader):
    source.mkdir()
    with opened(pack(source), reader) as folder:
        assert os.listdir(folder) == []


def test_names_are_found_in_a_folder_that_needs_a_lookup_index(image):
    rng = random.Random(2)
    names = [f"{rng.getrandbits(64):x}{'x' * rng.randrange(60)}" for _ in range(34_000)]
    members = [(f"big/{name}", name.encode()) for name in names]
    # Its inode number is further from its neighbours' than a run of entries can say.
    members += [("a", b"shared"), ("big/zzz", tarfile.LNKTYPE, "a")]
    stridefs("pack", "-", image, input=tar_bytes(members, format=tarfile.GNU_FORMAT), text=False)
    for reader in "kernel", "squashfuse":
        with opened(image, reader) as folder:
            for name in [min(names), max(names), *rng.sample(names, 300)]:
                assert (folder / "big" / name).read_text() == name
            assert (folder / "big/zzz").read_bytes() == b"shared"
            assert sorted(os.listdir(folder / "big")) == sorted([*names, "zzz"])


def test_a_file_above_4_gib_keeps_its_bytes_and_its_holes_take_no_room(source):
    marks = {0: b"start", 2**32 - 2: b"across", 2**32 + 70_000: b"end"}
    with open(write_files(source, {"after": b"tail"}) / "a-large", "wb") as file:
        for offset, mark in marks.items():
            os.pwrite(file.fileno(), mark, offset)
    image = pack(source)
    assert image.stat().st_size < 2 * MIB
    for reader in "kernel", "stridefs":
        with opened(image, reader) as folder, open(folder / "a-large", "rb") as file:
            assert os.fstat(file.fileno()).st_size == 2**32 + 70_003
            for offset, mark in {**marks, 2**31: bytes(9)}.items():
                assert os.pread(file.fileno(), len(mark), offset) == mark


def test_the_image_depends_on_the_tree_alone(source, tmp_path):
    make_tree(source, 3, entries=400)
    write_files(source, {"large": random_bytes(random.Random(3), 9 * MIB)})
    subprocess.run(["cp", "-a", source, tmp_path / "copy"], check=True)
    for order in "path", "shuffled":
        images = {pack(folder, "--force", "--order", order, *options).read_bytes()
                  for folder, *options in [(source, "--threads=1"), (source, "--threads=7"),
                                           (source, "--sweep=always"), (tmp_path / "copy",)]}
        assert len(images) == 1


def test_source_date_epoch_caps_every_time(source, image):
    write_files(source, {"old": b"1", "new": b"2"})
    os.utime(source / "old", (0, 500))
    stridefs("pack", source, image, env={**os.environ, "SOURCE_DATE_EPOCH": "1000"})
    with opened(image, "unsquashfs") as folder:
        assert [(folder / name).stat().st_mtime for name in ("old", "new", "")] == [500, 1000, 1000]


@pytest.mark.parametrize("size", [3000, 300 * KIB, 9 * MIB])
def test_identical_files_are_stored_once_and_near_copies_are_not(source, size):
    data = random.Random(size).randbytes(size)
    files = {"a": data, "b": data[:-1] + bytes([data[-1] ^ 1]), "c": data, "d/e": data}
    image = pack(write_files(source, files))
    assert 2 * size < image.stat().st_size < 2 * size + OVERHEAD + size // 1000
    assert read_files(image) == files


def test_pictures_stay_raw_and_text_shrinks_whatever_the_names_say(source):
    rng = random.Random(4)
    pictures = {}
    for name, kind, side in [("a.txt", "JPEG", 500), ("b.csv", "PNG", 300), ("c", "PNG", 24)]:
        output = io.BytesIO()
        Image.frombytes("L", (side, side), rng.randbytes(side * side)).save(output, kind)
        pictures[name] = output.getvalue()
    noise = rng.randbytes(128 * KIB)
    others = {"text.jpg": b"".join(b"%d,cat\n" % n for n in range(50_000)),
              "ramp.png": bytes(range(256)) * 2000, "mixed": b"header " * 65536 + noise}
    packed = pack(write_files(source, {**pictures, **others})).read_bytes()
    assert all(data in packed for data in [*pictures.values(), noise])
    assert len(packed) < sum(map(len, pictures.values())) + len(noise) + 100 * KIB + OVERHEAD
    assert others["text.jpg"] in pack(source, "--force", "--compress", "none").read_bytes()


def test_tiny_files_share_small_fragments(source):
    files = {f"{n:04}": b'{"label": %4d, "split": "train"}' % n * 8 for n in range(2000)}
    image = pack(write_files(source, files))
    fragment_count = int.from_bytes(image.read_bytes()[16:20], "little")
    assert fragment_count == -(-len(files) // (16 * KIB // len(files["0000"])))


def test_a_link_stays_if_it_resolves_in_the_image_and_is_followed_if_not(source, tmp_path):
    write_files(tmp_path, {"blobs/x": b"blob", "other/dog/1": b"dog", "other/near": b"beside",
                           "other/dog/same": "1", "other/dog/up": "../near"})
    kept = {"cat/1": b"cat", "near": b"inside", "cat/same": "1", "kitten": "cat",
            "cat/up": "../near", "chain": "cat/cached", "through": "dog/1"}
    write_files(source, {**kept, "cat/cached": "../../blobs/x", "dog": "../other/dog",
                         "absolute": str(source / "cat/1"), "round": "../source/near",
                         "skipped.tmp": b"excluded", "to-skipped": "skipped.tmp",
                         "sideways": "dog/../near"})
    assert read_files(pack(source, "--exclude", "*.tmp")) == {
        **kept, "cat/cached": b"blob", "dog/1": b"dog", "dog/same": "1", "dog/up": b"beside",
        "absolute": b"cat", "round": b"inside", "to-skipped": b"excluded", "sideways": b"beside"}


def test_loops_and_dangling_links_are_named_and_kept(source, image, tmp_path):
    links = {"gone": "nowhere", "a": "b", "b": "a", "d/top": "..", "above": "..", "all": "/"}
    write_files(tmp_path, {"outside/back": "../source"})
    write_files(source, {**links, "out": "../outside"})
    warnings = stridefs("pack", source, image).stderr
    assert f"{source}/gone -> nowhere is dangling" in warnings
    for name in "a", "b", "d/top", "above", "all", "out/back":
        assert f"{source}/{name} -> {os.readlink(source / name)} is a loop" in warnings
    assert read_files(image) == {**links, "out/back": "../source"}


def test_a_flood_of_warnings_becomes_a_count(source, image):
    write_files(source, {f"{number}": "nowhere" for number in range(50)})
    lines = stridefs("pack", source, image).stderr.splitlines()
    assert len(lines) == 11 and "50 in all" in lines[-1]


def test_hidden_files_are_kept_and_clutter_is_named(source, image):
    files = {".hidden/1": b"1", ".ipynb_checkpoints/x": b"2", "a/__MACOSX/y": b"3",
             ".cache/huggingface/z": b"4"}
    warnings = stridefs("pack", write_files(source, files), image).stderr
    assert "--exclude '.ipynb_checkpoints'" in warnings and "a/__MACOSX" in warnings
    assert "keeping .cache," in warnings and ".hidden" not in warnings
    assert read_files(image) == files


@pytest.mark.parametrize("kind", ["folder", "tar"])
@pytest.mark.parametrize("glob, left", [
    ("*.log", "k d/k d/tmp/k tmp"), ("tmp", "k a.log d/k d/b.log"),
    ("tmp/", "k a.log d/k d/b.log tmp"), ("./k", "a.log d/k d/b.log d/tmp/k tmp"),
    ("d/*.log", "k a.log d/k d/tmp/k tmp"), ("**/*.log", "k d/k d/tmp/k tmp"),
    ("\ufeff*.log \r", "k d/k d/tmp/k tmp"), ("d/**/k", "k a.log d/b.log d/tmp tmp"),
    ("/d/", "k a.log tmp"), ("typo", "k a.log d/k d/b.log d/tmp/k tmp")])
def test_exclude_matches_names_or_paths(source, image, kind, glob, left):
    files = dict.fromkeys("k a.log d/k d/b.log d/tmp/k tmp".split(), b"x")
    if kind == "tar":
        source.write_bytes(tar_bytes(files.items()))
    else:
        write_files(source, files)
    warnings = stridefs("pack", "--exclude", glob, source, image).stderr
    assert ("matched nothing" in warnings) == (glob == "typo")
    assert sorted(read_files(image)) == sorted(left.split())


def test_several_folders_keep_their_names(tmp_path, image):
    files = {"train/cat/1": b"t", "val/cat/1": b"v", "val/link": "../train/cat/1"}
    write_files(tmp_path, {**files, "old/val/x": b""})
    assert "two source folders are named val" in refusal(image, "val", "old/val", cwd=tmp_path)
    stridefs("pack", "../train/", ".", image, cwd=tmp_path / "val")
    assert read_files(image) == files


def test_special_files_are_left_out_by_name(source, image):
    os.mkfifo(write_files(source, {"file": b"x"}) / "pipe")
    assert f"leaving out {source}/pipe" in stridefs("pack", source, image).stderr
    assert read_files(image) == {"file": b"x"}


def test_an_image_inside_its_source_is_not_packed_into_itself(source):
    image = write_files(source, {"file": b"x"}) / "self.sqfs"
    for _ in range(2):
        stridefs("pack", "--force", source, image)
    assert read_files(image) == {"file": b"x"}


def test_an_image_is_replaced_only_with_force_and_only_by_a_whole_one(source, image):
    write_files(source, {"file": b"x"})
    image.write_bytes(b"precious")
    assert "--force" in refusal(image, source)
    assert "not a tar or zip" in refusal(image, "--force", source, "-", input="x")
    assert "both a source and the image" in refusal(image, "--force", image)
    assert image.read_bytes() == b"precious"
    assert read_files(pack(source, "--force")) == {"file": b"x"}


@pytest.mark.parametrize("name", ["d/secret", "d"])
@pytest.mark.parametrize("sweep", ["never", "always"])
def test_what_cannot_be_read_fails_the_pack_by_name(source, image, name, sweep):
    (write_files(source, {"a": b"1", "d/secret": b"2"}) / name).chmod(0)
    unprivileged = [tool("setpriv"), "--bounding-set=-all"] if os.geteuid() == 0 else []
    result = subprocess.run([*unprivileged, STRIDEFS, "pack", "--sweep", sweep, source, image],
                            capture_output=True, text=True)
    assert result.returncode == 1 and not image.exists()
    assert f"{source}/{name}: Permission denied" in result.stderr


def pack_paused_after_scan(*arguments):
    """Sources are scanned before standard input is read, and their files are read after it."""
    process = subprocess.Popen([STRIDEFS, "pack", *arguments[:-1], "-", arguments[-1]],
                               stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdin.write(tar_bytes([("filler", bytes(3 * MIB))]))
    process.stdin.flush()
    return process


def access_to(path):
    return subprocess.check_output([tool("getfacl"), "-np", path], text=True).split("\n", 1)[1]


@pytest.mark.parametrize("acl", ["g::-,o::-", "g::rw,o::r", "u:7:r,g::-,o::-"])
def test_a_replaced_image_keeps_its_readers_and_gains_none(source, image, acl):
    need_root()
    pack(write_files(source, {"a": b"1"}))
    os.chown(image, 5, 6)
    subprocess.run([tool("setfacl"), "-m", acl, image], check=True)
    subprocess.run(["setfacl", "-dm", "u:8:r", image.parent], check=True)
    before = access_to(image)
    with pack_paused_after_scan("--force", source, image) as process:
        folder = f"/proc/{process.pid}/fd"
        written = [os.stat(f"{folder}/{fd}").st_mode for fd in os.listdir(folder)
                   if os.readlink(f"{folder}/{fd}").startswith(f"{image.parent}/")]
        process.communicate(tar_bytes([("b", b"2")]))
    assert written == [0o100600]
    assert process.returncode == 0 and access_to(image) == before


@pytest.mark.parametrize("before, after", [(0o640, 0o600), (0o604, 0o600), (0o664, 0o644)])
def test_the_rights_of_a_group_that_cannot_be_kept_pass_to_no_other(source, image, before, after):
    need_root()
    pack(write_files(source, {"a": b"1"})).chmod(before)
    os.chown(image, 0, 6)
    result = subprocess.run([tool("setpriv"), "--bounding-set=-chown", STRIDEFS, "pack", "--force",
                             source, image], check=True, capture_output=True, text=True)
    assert image.stat().st_mode & 0o777 == after and "cannot keep its owner" in result.stderr


@pytest.mark.parametrize("size", [1000, 5 * MIB])
@pytest.mark.parametrize("change", ["grow", "shrink", "rewrite", "remove"])
def test_a_file_that_changes_fails_the_pack_by_name(source, image, change, size):
    victim = write_files(source, {"victim": b"a" * size}) / "victim"
    os.utime(victim, (0, 0))
    with pack_paused_after_scan(source, image) as process:
        if change == "remove":
            victim.unlink()
        else:
            victim.write_bytes(b"b" * (size + {"grow": 1, "shrink": -1, "rewrite": 0}[change]))
        message = process.communicate()[1].decode()
    assert process.returncode == 1 and not image.exists()
    assert f"{victim}{': No such file' if change == 'remove' else ' changed while'}" in message


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(source, image, tmp_path, number):
    with pack_paused_after_scan(write_files(source, {"a": b"1"}), image) as process:
        process.send_signal(number)
        assert process.wait(timeout=30) == -number
        said = process.stderr.read()
    assert number == signal.SIGKILL or re.search(rb"standard input: .*interrupted", said)
    assert os.listdir(tmp_path) == ["source"]


@pytest.mark.parametrize("sweep", ["never", "always"])
def test_a_full_disk_fails_the_pack_with_the_cause(source, tmp_path, sweep):
    need_root()
    make_image_folder(source, 60, 100 * KIB)
    with kernel_mount("tmpfs", "small", tmp_path / "small", "size=2m"):
        message = refusal(tmp_path / "small/image", "--sweep", sweep, source,
                          "--temp-dir", tmp_path / "small")
    assert f"{tmp_path}/small" in message and "No space left" in message


def test_a_file_size_limit_is_an_error_and_no_crash(source, image):
    make_image_folder(source, 30, 100 * KIB)
    assert f"{image}: File too large" in refusal(
        image, source, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)))


@pytest.mark.parametrize("arguments, complaint", [
    ("only", "needs a SOURCE and an IMAGE"), ("--compress gzip . x", "not 'gzip'"),
    ("--compress zstd:0 . x", "zstd:1 to"), ("--threads 0 . x", "1 to 64"),
    ("--seed -1 . x", "whole number"), ("--order shuffle . x", "path, shuffled or a file"),
    ("--sweep yes . x", "auto, always or never"), ("- - x", "only once"),
    ("--force a.tar b.tar", "IMAGE comes last"), ("--fast . x", "unknown option --fast")])
def test_wrong_usage_says_what_is_right(tmp_path, arguments, complaint):
    assert complaint in stridefs("pack", *arguments.split(), status=2, cwd=tmp_path).stderr
    assert os.listdir(tmp_path) == []


def test_a_log_gets_one_summary_and_quiet_gets_nothing(source, image):
    write_files(source, {"d/a": b"x" * 1000, "d/b": b"x" * 1000, "l": "d"})
    result = stridefs("pack", source, image)
    assert result.stdout.startswith(f"{image}: 2 files, 1 folder, 1 link, 1 duplicate; 1.95 KiB")
    assert result.stdout.count("\n") - result.stdout.count("listing=source") == 1
    assert result.stderr == ""
    assert stridefs("pack", "--force", "--quiet", source, image).stdout == ""


def test_a_terminal_gets_a_progress_line(image):
    controller, terminal = pty.openpty()
    with subprocess.Popen([STRIDEFS, "pack", "-", image], stdin=subprocess.PIPE,
                          stderr=terminal) as process:
        process.stdin.write(tar_bytes([("a", b"1"), ("b", b"2")]))
        process.stdin.flush()
        shown = b""
        while b"packing  2 files  10.0 KiB" not in shown:
            shown += os.read(controller, 4096)
    os.close(controller)
    os.close(terminal)
    assert process.returncode == 0 and b"/s" in shown and b"\n" not in shown
