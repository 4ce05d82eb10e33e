"""info, ls, verify and extract, on sound images."""

import json
import os
import random
import shutil
import stat
import subprocess

import pytest

from support import KIB, MIB, STRIDEFS, pack, stridefs
from trees import assert_same_tree, describe, make_tree


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return make_tree(tmp_path_factory.mktemp("inspect") / "tree", seed=21)


@pytest.fixture(scope="module")
def image(source):
    return pack(source)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    root = tmp_path_factory.mktemp("small") / "tree"
    (root / "train/cats").mkdir(parents=True)
    (root / "train/cats/1.jpg").write_bytes(b"meow")
    (root / "train/cats/1.jpg").chmod(0o640)
    os.utime(root / "train/cats/1.jpg", (0, 86400))
    (root / "train.txt").touch()
    (root / "new\nline\x1b[2J").touch()
    (root / "latest").symlink_to("train")
    return pack(root)


def listing(*arguments):
    return stridefs("ls", *arguments).stdout.splitlines()


def test_info_counts_what_was_packed(source, image):
    tree = describe(source)
    files = {path: entry for path, entry in tree.items() if entry["type"] == stat.S_IFREG}
    info = json.loads(stridefs("info", "--json", image).stdout)
    assert info["files"] == len(files)
    assert info["folders"] == sum(entry["type"] == stat.S_IFDIR for entry in tree.values())
    assert info["file_bytes"] == sum(entry["size"] for path, entry in files.items()
                                     if entry["first_link"] == path)
    assert info["image_bytes"] == image.stat().st_size
    assert (info["format"], info["index"], info["checksums"]) == (1, "inside", True)
    assert f"Files:       {len(files)}\n" in stridefs("info", image).stdout


def test_identity_follows_the_content(tmp_path):
    identities = []
    for number, content in enumerate([b"one", b"two", b"one"]):
        root = tmp_path / str(number)
        root.mkdir()
        (root / "file").write_bytes(content)
        for path in (root / "file", root):
            os.utime(path, (0, 0))
        identities.append(json.loads(stridefs("info", "--json", pack(root)).stdout)["identity"])
    assert identities[0] == identities[2] != identities[1]


def test_ls_json_gives_every_name_byte_for_byte(source, image):
    entries = {os.fsencode(entry["path"]): entry
               for entry in json.loads(stridefs("ls", "-R", "--json", image).stdout)}
    tree = describe(source)
    assert entries.keys() == tree.keys()
    for path, expected in tree.items():
        entry = entries[path]
        if "target" in expected:
            assert os.fsencode(entry["target"]) == expected["target"]
        else:
            assert (entry["mode"], entry["mtime"]) == (expected["mode"], expected["mtime"])
            assert entry["size"] == expected.get("size", entry["size"])


def test_ls_prints_one_harmless_line_a_name(small):
    assert listing(small) == ["latest", r"new\x0aline\x1b[2J", "train", "train.txt"]
    assert listing("-R", small, "train") == ["cats", "cats/1.jpg"]


@pytest.mark.parametrize("path", ["train/cats", "/train/cats/", "./train//cats", "latest/cats",
                                  "train/cats/../cats/."])
def test_ls_takes_a_path_as_people_type_it(small, path):
    assert listing(small, path) == ["1.jpg"]


def test_ls_long_form_shows_a_file_or_a_link_itself(small, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    assert listing("-l", small, "train/cats/1.jpg")[0].split() == [
        "-rw-r-----", "4", "1970-01-02", "00:00", "train/cats/1.jpg"]
    assert listing("-l", small, "latest")[0].endswith(" latest -> train")
    assert listing(small, "latest") == ["cats"]


@pytest.mark.parametrize("path, cause", [("dogs", "No such file"), ("..", "leads out"),
                                         ("train.txt/x", "Not a directory")])
def test_ls_names_a_bad_path(small, path, cause):
    result = stridefs("ls", small, path, status=1)
    assert cause in result.stderr and path in result.stderr


def test_ls_reports_a_full_disk(image):
    with open("/dev/full", "w") as full:
        result = subprocess.run([STRIDEFS, "ls", "-lR", image], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"standard output" in result.stderr


def test_an_empty_tree_is_an_image_too(tmp_path):
    (tmp_path / "empty").mkdir()
    image = pack(tmp_path / "empty")
    assert json.loads(stridefs("ls", "--json", image).stdout) == []
    assert "intact: 0 files" in stridefs("verify", image).stdout
    stridefs("extract", image, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize("arguments", [
    ["info"], ["info", "a", "b"], ["info", "-l", "a"], ["ls", "a", "b", "c"], ["extract", "a"],
    ["verify", "-o", "no_such_key=1", "a"], ["index", "--json", "a"], ["index", "a", "-c"]])
def test_wrong_usage_points_to_the_help(arguments):
    assert f"stridefs {arguments[0]} --help" in stridefs(*arguments, status=2).stderr


def test_verify_passes_a_sound_image(image):
    report = json.loads(stridefs("verify", "--json", image).stdout)
    assert report["intact"] and report["checksums"] and report["damaged"] == []


@pytest.mark.parametrize("order", ["path", "shuffled"])
def test_extract_gives_back_the_tree_under_any_umask(source, tmp_path, order):
    stridefs("pack", "--order", order, source, tmp_path / "image")
    stridefs("extract", tmp_path / "image", tmp_path / "out", umask=0o077)
    assert_same_tree(source, tmp_path / "out")


def test_extract_keeps_holes_and_reads_across_its_chunks(tmp_path):
    root = tmp_path / "tree"
    root.mkdir()
    with open(root / "sparse", "wb") as file:
        file.seek(8 * MIB)
        file.write(b"middle")
        file.truncate(16 * MIB)
    (root / "large").write_bytes(random.Random(1).randbytes(41 * MIB + 5))
    shutil.copy(root / "large", root / "larger")
    stridefs("extract", pack(root), tmp_path / "out")
    assert_same_tree(root, tmp_path / "out")
    assert (tmp_path / "out/sparse").stat().st_blocks * 512 <= 256 * KIB


def test_extract_fills_folders_that_their_owner_cannot_write(tmp_path):
    root = tmp_path / "tree"
    (root / "a/b").mkdir(parents=True)
    (root / "a/b/file").write_text("x")
    os.link(root / "a/b/file", root / "z")
    for folder in ("a/b", "a"):
        (root / folder).chmod(0o500)
    plain = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    subprocess.run([*plain, STRIDEFS, "extract", pack(root), tmp_path / "out"], check=True)
    assert_same_tree(root, tmp_path / "out")


def test_extract_drops_set_id_bits(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/tool").write_text("x")
    (tmp_path / "tree/tool").chmod(0o6755)
    stridefs("extract", pack(tmp_path / "tree"), tmp_path / "out")
    assert stat.S_IMODE((tmp_path / "out/tool").stat().st_mode) == 0o755


def test_extract_adds_to_a_folder_and_leaves_its_mode(small, tmp_path):
    tmp_path.chmod(0o710)
    (tmp_path / "mine").write_text("kept")
    stridefs("extract", small, tmp_path)
    assert (tmp_path / "mine").read_text() == "kept"
    assert (tmp_path / "latest/cats/1.jpg").read_text() == "meow"
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o710


@pytest.mark.parametrize("name, target", [("train.txt", None), ("train", "../elsewhere"),
                                          ("train.txt", "../elsewhere/dangling")])
def test_extract_replaces_nothing_and_follows_no_link(small, tmp_path, name, target):
    out = tmp_path / "out"
    out.mkdir()
    (tmp_path / "elsewhere").mkdir()
    (out / name).symlink_to(target) if target else (out / name).write_text("mine")
    before = describe(tmp_path)
    assert f"{name} exists already" in stridefs("extract", small, out, status=1).stderr
    assert describe(tmp_path) == before


def test_extract_leaves_no_part_of_a_file_that_does_not_fit(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/large").write_bytes(b"x" * MIB)
    result = subprocess.run(["sh", "-c", 'trap "" XFSZ; ulimit -f 200; exec "$@"', "sh", STRIDEFS,
                             "extract", pack(tmp_path / "tree"), tmp_path / "out"],
                            capture_output=True, text=True)
    assert result.returncode == 1 and "out/large: File too large" in result.stderr
    assert os.listdir(tmp_path / "out") == []
