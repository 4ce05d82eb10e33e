"""Which sources are archives, the forms in which tools write them, and what damage does to them."""

import io
import os
import pickle
import random
import re
import struct
import subprocess
import zipfile

import numpy
import pytest

from packing import (opened, rar4_bytes, rar5_bytes, read_files, refusal, tar_bytes, write_files,
                     zip_bytes)
from support import KIB, MIB, STRIDEFS, pack, stridefs, tool

NOISE = random.Random(0).randbytes(200 * KIB)
INNER_ZIP = zip_bytes([("x.npy", NOISE[:300])])
FILES = {"cat/1.jpg": NOISE[:700], "cat/2.npz": INNER_ZIP, "empty": b"",
         "labels.csv": b"cat/1.jpg,0\n" * 40, "z.npz": INNER_ZIP}

# Each writes the working folder to standard output or to ../out.a.
WRITERS = {
    "tar": "tar -c *",
    "pax": "tar -c --format=pax *",
    "gzip": "tar -cz *",
    "bzip2": "tar -cj *",
    "xz": "tar -c * | xz -0",
    "lz4": "tar -c * | lz4",
    "zstd": "tar -c * | zstd",
    "zstd --long": "tar -c * | zstd --long=31",
    "pzstd": "tar -c * | pzstd -p 1",
    "zip": "zip -qr ../out.a *",
    "stored zip": "zip -qr0 ../out.a *",
    "streamed zip": "zip -qr - * | cat",
    "zip64": "zip -qr0 -fz ../out.a *",
    "bzip2 zip": "7z a -tzip -mm=bzip2 ../out.a * >&2",
    "7z": "7z a -t7z -mx=1 ../out.a * >&2",
    "stored 7z": "7z a -t7z -mx=0 -mhc=off ../out.a * >&2",
    "rar4": rar4_bytes,
    "rar5": rar5_bytes,
}


def archive_of(kind, folder):
    if callable(WRITERS[kind]):
        return WRITERS[kind](FILES.items())
    tool("7z")
    written = subprocess.run(WRITERS[kind], shell=True, check=True, capture_output=True,
                             cwd=write_files(folder / "tree", FILES)).stdout
    return written or (folder / "out.a").read_bytes()


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_is_read_from_a_file_a_pipe_and_another_archive(source, image, tmp_path, kind):
    archive = archive_of(kind, tmp_path)
    source.write_bytes(archive)
    assert stridefs("pack", "--name-encoding=CP437", source, image).stderr == ""
    assert read_files(image) == FILES
    stridefs("pack", "-", tmp_path / "piped", input=archive, text=False)
    assert (tmp_path / "piped").read_bytes() == image.read_bytes()
    stridefs("pack", "--nested", "--order=path", "-", tmp_path / "nested", text=False,
             input=tar_bytes([("in.7z", archive)], "w:gz"))
    assert read_files(tmp_path / "nested") == {f"in/{name}": data for name, data in FILES.items()}


def unchecked_bytes(kind, archive):
    """What no checksum of the format covers: a plain tar's data and a zip's file types."""
    if kind in ("tar", "pax"):
        pattern = b"|".join([rb"\d+ [acm]time=.*\n", *map(re.escape, filter(None, FILES.values()))])
        return {at for found in re.finditer(pattern, archive) for at in range(*found.span())}
    return {found.start() + at for found in re.finditer(b"PK\1\2", archive) for at in (5, 38, 41)}


def harm(rng, archive, spared):
    """Cuts an archive, or flips a bit, or overwrites, drops or repeats a stretch of it."""
    used = len(archive.rstrip(b"\0"))
    while True:
        start = rng.randrange(used)
        end = start + rng.choice([1, 4, 100])
        if spared.isdisjoint(range(start, end)):
            break
    before, stretch, after = archive[:start], archive[start:end], archive[end:]
    flipped = before + bytes([archive[start] ^ 1 << rng.randrange(8)]) + archive[start + 1:]
    return rng.choice([archive[:rng.randrange(used)], flipped, flipped, before + after,
                       before + rng.randbytes(len(stretch)) + after, before + stretch * 2 + after])


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind != "zstd --long"])
def test_a_damaged_archive_is_packed_exactly_or_refused(tmp_path, kind):
    archive, source = archive_of(kind, tmp_path), tmp_path / "source.zip"
    rng, spared = random.Random(kind), unchecked_bytes(kind, archive)
    rounds, refused = int(os.environ.get("DAMAGE_ROUNDS", 25)), 0
    for number in range(rounds):
        source.write_bytes(harm(rng, archive, spared))
        image = tmp_path / f"{number}.sqfs"
        result = stridefs("pack", "--threads=1", source, image, status=None)
        if result.returncode == 0:
            assert read_files(image) == FILES, number
        else:
            assert result.returncode == 1 and not image.exists(), number
            assert result.stderr.splitlines()[-1].startswith(f"stridefs: {source}: "), number
            refused += 1
    assert refused > rounds / 2


@pytest.mark.parametrize("kind", ["stored zip", "zip64", "rar4", "rar5", "tar"])
def test_a_cut_at_the_edge_of_a_member_is_noticed(source, image, tmp_path, kind):
    archive = archive_of(kind, tmp_path)
    for found in re.finditer(re.escape(INNER_ZIP), archive):
        source.write_bytes(archive[:found.end()])
        assert "cut short" in refusal(image, source)
    assert found


def test_a_tar_whose_download_left_zeros_is_noticed(source, image):
    whole = tar_bytes((f"{n}", NOISE) for n in range(8))
    for damaged in whole[:100 * KIB].ljust(len(whole), b"\0"), bytes(100 * KIB):
        source.write_bytes(damaged)
        assert "cut short: it ends in" in refusal(image, source)
    member = len(NOISE) + 512
    for damaged in (whole[:-300 * KIB].ljust(len(whole), b"\0"),
                    whole[:member] + bytes(member) + whole[2 * member:]):
        source.write_bytes(damaged)
        assert "zeros of an unfinished" in stridefs("pack", "--force", source, image).stderr


def with_comment(archive):
    return archive[:-2] + struct.pack("<H", 60_000) + b"c" * 60_000


def as_onedrive_writes(archive):
    locator = archive.rindex(b"PK\6\7")
    return archive[:locator + 16] + bytes(4) + archive[locator + 20:]


@pytest.mark.parametrize("kind, change, ignored", [
    ("zip", with_comment, 0), ("zip64", with_comment, 0), ("zip64", as_onedrive_writes, 0),
    ("zip", lambda archive: archive + bytes(100_000), 100_000),
    ("zip", lambda archive: archive + b"<b>Notice</b>" * 10, 130),
    ("zip", lambda archive: b"MZ\x90" + NOISE[:4997] + archive, 5000),
    ("zip64", lambda archive: b"#" * 5000 + archive, 5000)])
def test_a_zip_is_found_among_other_bytes(source, image, tmp_path, kind, change, ignored):
    source.write_bytes(change(archive_of(kind, tmp_path)))
    warnings = stridefs("pack", source, image).stderr
    assert f"ignoring {ignored} extra bytes" in warnings if ignored else warnings == ""
    assert read_files(image) == FILES


def test_a_self_extracting_zip_is_unpacked(tmp_path):
    program = tmp_path / "data.exe"
    with open(tool("unzipsfx"), "rb") as stub:
        program.write_bytes(stub.read() + archive_of("zip", tmp_path))
    subprocess.run(["zip", "-qA", program], check=True)
    assert read_files(pack(program)) == FILES


def test_members_that_a_zips_directory_leaves_out_are_missed(source, image):
    with zipfile.ZipFile(source, "w") as archive:
        for name in "abc":
            archive.writestr(name, NOISE[:100])
        del archive.filelist[1]
    assert "leaves out some of its members" in refusal(image, source)


def test_members_beyond_4_gib_are_found(source):
    with open(source, "wb") as file:
        file.write(b"#" * KIB)
        file.seek(2**32 - 500)
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in FILES.items():
                archive.writestr(name, data)
    assert read_files(pack(source)) == FILES


def test_a_zip_whose_offsets_wrapped_at_4_gib_is_named(source, image):
    archive = zip_bytes([("a", b"1")])
    directory = archive.index(b"PK\1\2")
    with open(source, "wb") as file:
        file.write(archive[:directory])
        os.pwrite(file.fileno(), archive[directory:], 2**32 + directory)
    assert "over 4 GiB without Zip64" in refusal(image, source)


def test_decomposed_names_stay_in_a_zip_and_get_a_warning_in_a_7z(source, image, tmp_path):
    files = {"cafe\u0301/1": b"1", "caf\xe9/1": b"2", "\u1112\u1161": "cafe\u0301/1"}
    source.write_bytes(zip_bytes(files.items(), method=0))
    assert stridefs("pack", source, image).stderr == ""
    assert read_files(image) == files
    subprocess.run([tool("7z"), "a", "../a.7z", "."], check=True, capture_output=True,
                   cwd=write_files(tmp_path / "tree", {"cafe\u0301": b"1"}),
                   env={**os.environ, "LC_ALL": "C.UTF-8"})
    assert "composed (NFC)" in stridefs("pack", tmp_path / "a.7z", tmp_path / "other").stderr


@pytest.mark.parametrize("split, way_out", [
    ("tar -c * | split -b 70k - ../parts/d.tar.", "cat PARTS | stridefs pack - IMAGE"),
    ("tar -cz * | split -b 70k - ../parts/x", "cat PARTS | stridefs pack - IMAGE"),
    ("zip -q - * | split -d -b 70k - ../parts/d.zip.", "cat PARTS | stridefs pack - IMAGE"),
    ("7z a -v70k ../parts/d.7z *", "cat PARTS | stridefs pack - IMAGE"),
    ("zip -q -s 70k ../parts/d.zip *", "7z x")])
def test_a_split_archive_is_refused_with_a_command_that_works(tmp_path, image, split, way_out):
    files = {"a": NOISE, "b": b"2"}
    (tmp_path / "parts").mkdir()
    subprocess.run(split, shell=True, check=True, capture_output=True,
                   cwd=write_files(tmp_path / "tree", files))
    parts = sorted((tmp_path / "parts").iterdir())
    assert f"'{way_out}'" in refusal(image, *parts)
    if way_out == "7z x":
        assert "last part of a split zip" in refusal(image, parts[-1])
        way_out = f"7z x -oout {parts[-1]} && stridefs pack out IMAGE"
    command = way_out.replace("PARTS", "parts/*").replace("IMAGE", image.name)
    subprocess.run(command.replace("stridefs pack", f"{STRIDEFS} pack"), shell=True, check=True,
                   cwd=tmp_path, capture_output=True)
    assert read_files(image) == files


@pytest.mark.parametrize("content, shown", [
    (b"<!DOCTYPE html><title>Quota</title>", "<!DOCTYPE html><title>Quota</title>"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:", "version https://git-lfs")])
def test_a_failed_download_is_shown_by_its_first_bytes(tmp_path, image, content, shown):
    folder = write_files(tmp_path / "got", dict.fromkeys(["a.zip", "download", "uc.php"], content))
    for sources in ["a.zip"], ["download"], [".", "a.zip"], ["--nested", "."]:
        assert f"it begins with '{shown}" in refusal(image, *sources, cwd=folder)
    assert f"it begins with '{shown}" in stridefs("pack", folder / "uc.php", image).stderr


def data_files():
    arrays = io.BytesIO()
    numpy.savez(arrays, x=numpy.arange(9))
    weights = zip_bytes([("archive/data.pkl", pickle.dumps({}, 2)), ("archive/data/0", NOISE)])
    return {"arrays.npz": arrays.getvalue(), "sheet.xlsx": INNER_ZIP, "model.keras": INNER_ZIP,
            "pytorch_model.bin": weights, "best.pth.tar": weights, "checkpoint.tar": weights,
            "old.tar": pickle.dumps(NOISE, 2), "speech.nemo": tar_bytes([("x", b"1")]),
            "scan.nii.gz": subprocess.check_output(["gzip"], input=NOISE), "LICENSE": b"text",
            "us.zip_codes.xlsx": INNER_ZIP, "arrays.npz.1": INNER_ZIP,
            "volume.raw": bytes(5 * MIB), "train.tar.md5": b"0" * 32, "empty.txt": b""}


@pytest.mark.parametrize("given_as", ["operands", "folder", "tar.gz", "zip"])
def test_data_formats_are_files_wherever_they_are_given(source, image, tmp_path, given_as):
    files = data_files()
    given = {**files, "n01.tar": tar_bytes([("n01/1.jpg" if given_as == "operands" else "1.jpg",
                                             b"1")])}
    if given_as in ("operands", "folder"):
        write_files(source, given)
    else:
        source.write_bytes(zip_bytes(given.items()) if given_as == "zip" else
                           tar_bytes(given.items(), "w:gz", compresslevel=1))
    stridefs("pack", "--nested", *(source.iterdir() if given_as == "operands" else [source]), image)
    assert read_files(image) == {**files, "n01/1.jpg": b"1"}


def test_files_lie_beside_folders_and_archives_of_any_name(tmp_path, image):
    write_files(tmp_path, {
        "train/1": b"1", "meta/labels.csv": b"2", "link.csv": "meta/labels.csv",
        "shard.tar-001": tar_bytes([("a", b"3")]), "data.zip.1": zip_bytes([("b", b"4")]),
        "data.gz": tar_bytes([("c", b"5")], "w:gz"), "order": b"meta/labels.csv\n"})
    stridefs("pack", "--order=order", "train", "meta/labels.csv", "link.csv", "shard.tar-001",
             "data.zip.1", "data.gz", image, cwd=tmp_path)
    assert read_files(image) == {"train/1": b"1", "labels.csv": b"2", "link.csv": b"2",
                                 "a": b"3", "b": b"4", "c": b"5"}


def test_one_data_file_is_a_source_but_a_forgotten_image_replaces_none(tmp_path):
    write_files(tmp_path, {"0.npz": INNER_ZIP, "1.npz": INNER_ZIP})
    assert read_files(pack(tmp_path / "0.npz")) == {"0.npz": INNER_ZIP}
    assert "IMAGE comes last" in refusal(tmp_path / "1.npz", "--force", tmp_path / "0.npz")
    assert (tmp_path / "1.npz").read_bytes() == INNER_ZIP


def test_implied_folders_take_the_time_of_their_first_member(source):
    with zipfile.ZipFile(source, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a/b/1", (2001, 9, 9, 1, 46, 40)), b"1")
    with opened(pack(source), "unsquashfs") as root:
        assert [(root / name).stat().st_mtime for name in ("", "a", "a/b")] == [10**9] * 3
