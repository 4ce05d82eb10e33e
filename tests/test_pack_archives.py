"""Packing an archive gives what unpacking it would have given, or names what is wrong."""

import gzip
import io
import os
import random
import re
import subprocess
import sys
import tarfile

import h5py
import numpy
import pytest

from packing import READERS, opened, read_files, refusal, tar_bytes, write_files, zip_bytes
from support import KIB, MIB, SOURCE_DIR, STRIDEFS, pack, stridefs, tool
from trees import assert_same_tree, describe, make_tree

NOISE = random.Random(0).randbytes(300 * KIB)


@pytest.mark.parametrize("seed, options", enumerate([
    "--format=gnu", "--format=pax --sparse", "--gzip", "--bzip2", "--zstd", "-Ilz4", "-Ixz -0"]))
def test_a_random_tree_comes_through_tar(source, tmp_path, seed, options):
    tree = make_tree(tmp_path / "tree", seed, entries=20 if "bzip2" in options else 60)
    options = [options] if options.startswith("-I") else options.split()
    subprocess.run([tool("tar"), "-cf", source, *options, "-C", tree, "."], check=True)
    with opened(pack(source), READERS[seed % len(READERS)]) as folder:
        assert_same_tree(tree, folder)
    stridefs("pack", "-", tmp_path / "piped", input=source.read_bytes(), text=False)
    assert (tmp_path / "piped").read_bytes() == (tmp_path / "source.sqfs").read_bytes()


@pytest.mark.parametrize("seed, option", enumerate(["-1", "-0", "-fz"]))
def test_a_random_tree_comes_through_zip_and_zip64(tmp_path, seed, option):
    tree, source = make_tree(tmp_path / "tree", seed, entries=70), tmp_path / "source.zip"
    subprocess.run([tool("zip"), "-qry", option, source, "tree"], cwd=tmp_path, check=True)
    with opened(pack(source), "stridefs") as folder:
        expected, actual = describe(tree), describe(folder / "tree")
    for entry in *expected.values(), *actual.values():
        entry.pop("first_link", None)
    assert actual == expected
    stridefs("pack", "-", tmp_path / "piped", input=source.read_bytes(), text=False)
    assert (tmp_path / "piped").read_bytes() == (tmp_path / "source.zip.sqfs").read_bytes()


@pytest.mark.parametrize("order", [[], ["--order=path"]])
@pytest.mark.parametrize("dialect", ["gnu", "pax"])
def test_sparse_members_get_their_holes_back(source, tmp_path, dialect, order):
    tree = write_files(tmp_path / "tree", {"after": b"after"})
    for name, offsets in {"ends-in-a-hole": [70_000], "all-hole": [], "two": [0, 5 * MIB]}.items():
        with open(tree / name, "wb") as file:
            file.truncate(5 * MIB + 5000)
            for offset in offsets:
                os.pwrite(file.fileno(), NOISE[:5000], offset)
    subprocess.run(["tar", "-cSf", source, f"--format={dialect}", "-C", tree, "."], check=True)
    assert source.stat().st_size < MIB
    with opened(pack(source, *order), "unsquashfs") as folder:
        assert_same_tree(tree, folder)


@pytest.mark.parametrize("order", [[], ["--order=shuffled"]])
def test_odd_tars_read_as_they_unpack(source, image, order):
    source.write_bytes(tar_bytes([
        ("./a/b/file", b"old"), ("hard", tarfile.LNKTYPE, "./a/b/file"), ("a//b/./file", b"new"),
        ("a/b/", None), ("/absolute", b"1"), ("a/../up", b"2"), ("alias", "a/b"),
        ("alias/through", b"3"), ("was-link", "a"), ("was-link", b"4"), ("dangling", "/etc"),
        ("pipe", tarfile.FIFOTYPE, ""), ("up", tarfile.LNKTYPE, "up"),
    ]) + tar_bytes([("second/" + "n" * 255, b"5")]))
    warnings = stridefs("pack", *order, source, image).stderr
    assert read_files(image) == {
        "a/b/file": b"new", "hard": b"old", "absolute": b"1", "up": b"2", "alias": "a/b",
        "a/b/through": b"3", "was-link": b"4", "dangling": "/etc", "second/" + "n" * 255: b"5"}
    for words in "a/b/file replaces", "leading '/'", "dangling -> /etc", "leaving out pipe":
        assert words in warnings


def test_a_name_stored_many_times_leaves_a_valid_image(source):
    source.write_bytes(tar_bytes(("log", b"%3000d" % number) for number in range(100)))
    assert read_files(pack(source)) == {"log": b"%3000d" % 99}


def test_shards_and_folders_go_into_one_image(tmp_path, image):
    write_files(tmp_path, {
        "0.tgz": gzip.compress(tar_bytes([("d/0", b"0")])) + gzip.compress(tar_bytes([("x", b"")]))
        + bytes(100), "1.zip": zip_bytes([("d/1", b"1"), ("x", b"last")]), "val/2": b"2",
        "empty.tar": tar_bytes([]), "empty.zip": zip_bytes([])})
    stridefs("pack", "0.tgz", "val", "1.zip", "empty.tar", "empty.zip", "-", image, cwd=tmp_path,
             input=tar_bytes([("d/3", b"3")]), text=False)
    assert read_files(image) == {"d/0": b"0", "d/1": b"1", "val/2": b"2", "d/3": b"3", "x": b"last"}


@pytest.mark.parametrize("outer", ["tar", "tar.gz", "zip", "folder"])
def test_nested_archives_become_folders(source, outer):
    deep = tar_bytes([("deep.zip", zip_bytes([("x", NOISE)])), ("._deep.zip", b"attributes")])
    members = {"n01.tar": tar_bytes([("1.JPEG", NOISE), ("same", tarfile.LNKTYPE, "1.JPEG")]),
               "d/n02.TAR.GZ": gzip.compress(deep), "skip.tar": b"junk", "notes.txt": b"n"}
    if outer == "folder":
        write_files(source, members)
    elif outer == "zip":
        source.write_bytes(zip_bytes(members.items()))
    else:
        source.write_bytes(tar_bytes(members.items(), "w" if outer == "tar" else "w:gz"))
    assert read_files(pack(source, "--nested", "--exclude=skip")) == {
        "n01/1.JPEG": NOISE, "n01/same": NOISE, "d/n02/deep/x": NOISE,
        "d/n02/._deep.zip": b"attributes", "notes.txt": b"n"}
    assert read_files(pack(source, "--force").rename(source.with_name("flat"))) == members


@pytest.mark.parametrize("locale", ["C", "C.UTF-8", "no_SUCH.locale"])
def test_names_do_not_depend_on_the_locale(tmp_path, image, locale):
    decomposed, latin = "cafe\u0301", os.fsdecode(b"caf\xe9")
    write_files(tmp_path, {
        "pax": tar_bytes([(f"pax/{name}", b"") for name in (decomposed, "café", latin)]),
        "windows": zip_bytes([("win\\猫\\1", b""), ("win\\empty\\", b""), (b"dos\\caf\x82", b"")],
                             system=0),
        "mac": zip_bytes([(f"mac/{decomposed}".encode(), b""), ("__MACOSX/mac/._x", b"x")])})
    warnings = stridefs("pack", "pax", "windows", "mac", image, cwd=tmp_path,
                        env={**os.environ, "LC_ALL": locale}).stderr
    assert set(read_files(image)) == {
        f"pax/{decomposed}", "pax/café", f"pax/{latin}", "win/猫/1", "win/empty",
        os.fsdecode(b"dos/caf\x82"), f"mac/{decomposed}", "__MACOSX/mac/._x"}
    assert "--name-encoding" in warnings and "--exclude '__MACOSX'" in warnings


@pytest.mark.parametrize("encoding, name", [
    ("CP936", "猫/图片"), ("CP932", "表/ソ"), ("CP437", "é/ü")])
def test_legacy_names_are_converted_on_request(tmp_path, image, encoding, name):
    write_files(tmp_path, {
        "zip": zip_bytes([(f"zip/{name}".replace("/", "\\").encode(encoding), b""), ("ñ", b"")], 0),
        "tar": tar_bytes([(f"tar/{name}", b"")], format=tarfile.GNU_FORMAT, encoding=encoding)})
    assert "unknown name encoding 'CP0'" in refusal(image, "--name-encoding=CP0", tmp_path / "zip")
    stridefs("pack", "--name-encoding", encoding, "zip", "tar", image, cwd=tmp_path)
    assert set(read_files(image)) == {f"zip/{name}", f"tar/{name}", "ñ"}


def test_a_legacy_name_that_happens_to_read_as_utf8_is_converted_too(tmp_path, image):
    binary = io.BytesIO()
    with tarfile.open(fileobj=binary, mode="w", format=tarfile.PAX_FORMAT, encoding="ascii") as tar:
        for name in "图片/1", "图片/猫":
            tar.addfile(tarfile.TarInfo(name.encode("CP936").decode("ascii", "surrogateescape")))
    write_files(tmp_path, {
        "binary": binary.getvalue(), "pax": tar_bytes([("ñ", b"")]),
        "zip": zip_bytes([(name.encode("CP936"), b"") for name in ("目录\\", "目录\\1")], 0)})
    stridefs("pack", "--name-encoding=CP936", "binary", "pax", "zip", image, cwd=tmp_path)
    assert set(read_files(image)) == {"图片/1", "图片/猫", "ñ", "目录/1"}


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1:]


def patched_zip(field, value):
    """Sets the flags (6) or the method (8) of the only member, in both of its headers."""
    packed = bytearray(zip_bytes([("member", NOISE)]))
    packed[field] = packed[packed.rindex(b"PK\1\2") + field + 2] = value
    return bytes(packed)


def nested(depth):
    return tar_bytes([("in.tar", nested(depth - 1))] if depth else [("core", b"x")])


TWO_MEMBERS = tar_bytes([("first", NOISE), ("second", NOISE)])
ZIP_OF_ZIPS = zip_bytes([(f"{n}.npz", zip_bytes([("x.npy", NOISE[:999])])) for n in range(9)], 3, 0)
BAD_ARCHIVES = {
    "dots": (tar_bytes([("a/../../x", b"1")]), "a/../../x: it would land outside"),
    "dots in a zip": (zip_bytes([("..\\x", b"1")], 0), "../x: it would land outside"),
    "absolute link": (tar_bytes([("l", "/tmp"), ("l/x", b"1")]), "l/x: it would land outside"),
    "relative link": (tar_bytes([("l", ".."), ("l/x", b"1")]), "l/x: it would land outside"),
    "out of a nested one": (tar_bytes([("n.tar", tar_bytes([("../x", b"")]))]),
                            "n.tar: ../x: it would land outside"),
    "hard link out": (tar_bytes([("h", tarfile.LNKTYPE, "../x")]), "h: hard link to ../x"),
    "hard link to nothing": (tar_bytes([("h", tarfile.LNKTYPE, "x")]), "h: it is a hard link to x"),
    "file, then folder": (tar_bytes([("a", b"1"), ("a/b", b"")]), "a/b: a would be both"),
    "folder, then file": (tar_bytes([("a/b", b""), ("a", b"1")]), "a: a would be both"),
    "cut in data": (TWO_MEMBERS[:400 * KIB], "second: the archive is cut short"),
    "cut in a header": (TWO_MEMBERS[:len(NOISE) + 600], "after first: the archive is cut short"),
    "cut between members": (TWO_MEMBERS[:len(NOISE) + 512], "after first: the archive is cut"),
    "cut inner": (tar_bytes([("n.tar", TWO_MEMBERS[:5000])]), "n.tar: first: the archive is cut"),
    "cut gzip": (gzip.compress(TWO_MEMBERS, 1)[:-4], "cut short"),
    "cut zip": (zip_bytes([("member", NOISE)])[:-30], "cut short"),
    "damaged header": (flipped(TWO_MEMBERS, len(NOISE) + 520), "after first: Damaged"),
    "damaged gzip": (flipped(gzip.compress(TWO_MEMBERS, 0), 5000), "incorrect data check"),
    "damaged zip": (flipped(zip_bytes([("member", NOISE)], method=0), 5000), "member: ZIP bad CRC"),
    "encrypted": (patched_zip(6, 1), "member: it is encrypted"),
    "Deflate64": (patched_zip(8, 9), "Deflate64; if the archive is not damaged, unpack it with"),
    "cut zip of zips": (ZIP_OF_ZIPS[:len(ZIP_OF_ZIPS) // 2], "cut short"),
    "two zips joined": (ZIP_OF_ZIPS + zip_bytes([("b", b"2")]), "several were joined"),
    "tar behind a zip": (zip_bytes([("b", b"2")]) + tar_bytes([("c", b"3")]), "several were"),
    "name in a zip": (zip_bytes([("cat", b"")]).replace(b"cat", b"bat", 1), "does not match"),
    "link in a zip": (zip_bytes([("l", "cat")], method=0).replace(b"cat", b"bat"), "not match"),
    "text behind a tar": (TWO_MEMBERS + b"done\n", "extra bytes behind its end"),
    "page behind a tar": (TWO_MEMBERS + b"<html>" * 999, "extra bytes behind its end"),
    "text behind xz": (tar_bytes([("a", NOISE)], "w:xz", preset=0) + b"done\n" * 9, "extra bytes"),
    "text behind gzip": (gzip.compress(TWO_MEMBERS, 1) + b"done\n", "extra bytes behind its end"),
    "empty": (b"", "it is empty"),
    "text": (b"path,label\n" * 100, "not a tar or zip"),
    "gzipped text": (gzip.compress(b"path,label\n" * 100), "it begins with 'path,label"),
    "long name": (tar_bytes([("n" * 256, b"")]), "at most 255 bytes"),
    "long path": (tar_bytes([("d/" * 2048 + "x", b"")]), "at most 4095 bytes"),
    "long target": (tar_bytes([("l", "t" * 4096)]), "l: a link's target must have 1 to 4095"),
    "deep nest": (nested(9), "at most 8 deep"),
}


@pytest.mark.parametrize("order", [[], ["--order=shuffled"]])
@pytest.mark.parametrize("fault", BAD_ARCHIVES)
def test_a_bad_archive_fails_with_the_member_and_the_cause(source, image, fault, order):
    content, complaint = BAD_ARCHIVES[fault]
    source.write_bytes(content)
    message = refusal(image, "--nested", *order, source)
    assert f"{source}: " in message and complaint in message
    with open(source) as stream:
        assert complaint in refusal(image, "--nested", *order, "-", stdin=stream)


@pytest.mark.parametrize("reader", ["kernel", "stridefs"])
def test_what_is_just_within_the_limits_mounts(source, reader):
    deepest = "d/" * 2047 + "x"
    source.write_bytes(tar_bytes([(deepest, b"deep"), ("l", "t" * 4095), ("n.tar", nested(7))]))
    with opened(pack(source, "--nested"), reader) as folder:
        assert subprocess.check_output(["cat", deepest], cwd=folder) == b"deep"
        assert os.readlink(folder / "l") == "t" * 4095
        assert (folder / "n" / ("in/" * 7) / "core").read_bytes() == b"x"


def peak_memory_of_packing(file_count, image):
    header = tar_bytes([("0" * 20, b"0" * 20)], format=tarfile.GNU_FORMAT)[:1024]
    records = numpy.tile(numpy.frombuffer(header, numpy.uint8), (file_count, 1))
    digits = numpy.arange(file_count)[:, None] // 10 ** numpy.arange(6) % 10
    # Each digit comes with its complement, so that every header has the same checksum.
    unique = numpy.hstack([digits, 9 - digits]).astype(numpy.uint8)
    records[:, :12] += unique
    records[:, 512:524] += unique
    records[:, 148:154] = list(b"%06o" % (int(header[148:154], 8) + 54))
    result = subprocess.run([tool("time"), "-f%M", STRIDEFS, "pack", "--force", "--threads=1", "-",
                             image], input=records.tobytes() + bytes(1024), capture_output=True)
    assert f"{file_count} files, 0 folders;".encode() in result.stdout
    return int(result.stderr) * KIB


def test_a_file_costs_at_most_128_bytes_of_memory(image):
    small, large = (peak_memory_of_packing(count, image) for count in (10_000, 160_000))
    # A sanitizer keeps freed memory and a shadow of the rest.
    sanitized = re.search(rb"__[at]san_init", STRIDEFS.read_bytes())
    assert large - small < 150_000 * (4096 if sanitized else 128)


def run_recipe(heading, folder):
    """Runs the shell block below a heading of the manual."""
    section = (SOURCE_DIR / "docs/packing.md").read_text().split(f"# {heading}\n")[1]
    path = os.pathsep.join([str(STRIDEFS.parent), os.path.dirname(sys.executable), os.defpath])
    script = re.search(r"```sh\n(.*?)```", section, re.S)[1]
    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], cwd=folder,
                   env={**os.environ, "PATH": path}, check=True)


def test_the_imagenet_recipe_gives_an_image_folder(tmp_path):
    files = {f"n0{label}/n0{label}_{n}.JPEG": NOISE[100 * label + n:][:9000]
             for label in range(3) for n in range(5)}
    (tmp_path / "ILSVRC2012_img_train.tar").write_bytes(tar_bytes(
        (f"n0{label}.tar", tar_bytes((name[4:], data) for name, data in files.items()
                                     if name.startswith(f"n0{label}"))) for label in range(3)))
    run_recipe("ImageNet's tar of tars", tmp_path)
    assert read_files(tmp_path / "train.sqfs") == files


def test_the_hdf5_recipe_gives_a_file_for_each_sample(tmp_path):
    images = numpy.random.default_rng(0).integers(0, 256, (2100, 4, 4), numpy.uint8)
    with h5py.File(tmp_path / "train.h5", "w") as file:
        file.create_dataset("images", data=images, chunks=(100, 2, 2))
        file["labels"] = numpy.arange(len(images)) % 3
    run_recipe("The samples of an HDF5 file", tmp_path)
    files = read_files(tmp_path / "train.sqfs")
    assert len(files) == len(images)
    for number, expected in enumerate(images):
        assert (numpy.load(io.BytesIO(files[f"{number % 3}/{number:09}.npy"])) == expected).all()
