"""info, ls, verify, extract and index on images at a URL."""

import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from bench.proxy import reply
from image_format import flip
from support import KIB, MIB, STRIDEFS, is_sanitized, mounted, pack, squash, stridefs
from trees import assert_same_tree, make_image_folder, make_tree


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return make_tree(tmp_path_factory.mktemp("remote") / "tree", seed=4, entries=40)


@pytest.fixture
def foreign(source, web):
    image = squash(source, web.folder / "foreign.sqfs", "-comp", "lz4")
    stridefs("index", image)
    return image


def test_info_takes_two_requests_and_ls_three(source, web):
    shutil.copy(pack(source, "--force"), web.folder / "a.sqfs")
    stridefs("info", f"{web.url}/a.sqfs")
    assert len(web.requests) == 2
    stridefs("ls", "-lR", f"{web.url}/a.sqfs")
    assert len(web.requests) <= 2 + 3


@pytest.mark.parametrize("command", ["verify", "extract"])
def test_a_shuffled_image_is_read_once_in_large_requests(web, tmp_path, command):
    source = make_image_folder(tmp_path / "tree", files=400, size=100_000)
    image = pack(source, "--order", "shuffled").rename(web.folder / "a.sqfs")
    stridefs(command, f"{web.url}/a.sqfs", *[tmp_path / "out"] * (command == "extract"))
    assert len(web.requests) <= 6 + image.stat().st_size // (4 * MIB)
    assert web.body_bytes < 1.02 * image.stat().st_size


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """So many shuffled files that memory=64M has no room for their index."""
    header = bytearray(tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT))
    header[124:135], header[148:156] = b"%011o" % 7, b" " * 8
    rest = sum(header)
    image = tmp_path_factory.mktemp("many") / "many.sqfs"
    with subprocess.Popen([STRIDEFS, "pack", "-q", "--order", "shuffled", "-", image],
                          stdin=subprocess.PIPE) as packer:
        for number in range(400_000):
            name = b"%03d/%07d.jpg" % (number % 500, number)
            packer.stdin.write(b"".join([
                name.ljust(100, b"\0"), header[100:148], b"%06o\0 " % (rest + sum(name)),
                header[156:], (b"%07d" % number).ljust(512, b"\0")]))
        packer.stdin.write(bytes(1024))
    return image


def assert_in_proportion(web, image, memory_mib, passes, command, *arguments):
    """Measures by way of a small process, since a child starts out with its parent's peak."""
    script = ("import os, sys; _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], "
              "sys.argv[1:], os.environ), 0); print(usage.ru_maxrss); sys.exit(status != 0)")
    shutil.copy(image, web.folder / "a.sqfs")
    limit = passes * image.stat().st_size
    web.fault = lambda request: reply(403) if len(web.requests) > 20 + limit / 512 / KIB else None
    output = subprocess.check_output([sys.executable, "-ISc", script, STRIDEFS, command,
                                      f"-omemory={memory_mib}M", f"{web.url}/a.sqfs", *arguments],
                                     timeout=200)
    assert int(output.split()[-1]) * KIB < memory_mib * MIB or is_sanitized()
    assert web.body_bytes < limit


@pytest.mark.parametrize("memory_mib, passes", [(256, 1.02), (64, 2.5)])
def test_verify_reads_a_large_shuffled_index_in_few_passes(many, web, memory_mib, passes):
    assert_in_proportion(web, many, memory_mib, passes, "verify")


def test_ls_reads_a_large_index_once(many, web):
    assert_in_proportion(web, many, 64, 1, "ls", "-R")


def test_extract_reads_a_large_shuffled_index_in_few_passes(web, tmp_path):
    source = make_image_folder(tmp_path / "tree", files=4000, size=8)
    for path in list(source.glob("*/*")):
        for copy in "ab":  # long targets spread the names over many pages
            path.with_suffix(f".{copy}").symlink_to("./" * 2000 + path.name)
    image = pack(source, "--order", "shuffled")
    assert_in_proportion(web, image, 64, 4, "extract", tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


def test_verify_looks_past_the_disk_cache(source, web, tmp_path):
    image = shutil.copy(pack(source, "--force"), web.folder / "a.sqfs")
    arguments = (f"-ocache_dir={tmp_path}/cache", f"{web.url}/a.sqfs")
    stridefs("extract", *arguments, tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")
    flip(image, 1000)
    assert "damaged: " in stridefs("verify", *arguments, status=1).stdout


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """An image whose index is too large to come in one request."""
    source = tmp_path_factory.mktemp("wide") / "tree"
    source.mkdir()
    (source / "file").write_text("x")
    for number in range(16000):
        os.link(source / "file", source / f"{number:240}")
    return pack(source)


@pytest.mark.parametrize("command", ["ls", "verify", "extract"])
def test_an_outage_ends_the_job_and_is_not_called_damage(wide, web, tmp_path, command):
    shutil.copy(wide, web.folder / "a.sqfs")
    web.fault = lambda request: reply(403) if len(web.requests) > 6 else None
    result = stridefs(command, f"{web.url}/a.sqfs", *[tmp_path / "out"] * (command == "extract"),
                      status=1)
    assert "denied" in result.stderr and "damaged" not in result.stdout + result.stderr
    assert len(web.requests) <= 9


def test_the_index_is_found_beside_a_url_with_a_query(source, foreign, web, tmp_path):
    with mounted(f"{web.url}/foreign.sqfs?token=secret", tmp_path / "mnt") as folder:
        assert_same_tree(source, folder)
    assert {request.target for request in web.requests} == {
        "/foreign.sqfs?token=secret", "/foreign.sqfs.stridefs-index?token=secret"}


def test_a_missing_or_stale_index_at_a_url_is_an_error(source, foreign, web):
    squash(source, foreign, "-comp", "lz4", "-noappend", "-b", "64K")
    message = stridefs("ls", f"{web.url}/foreign.sqfs?token=secret", status=1).stderr
    assert "stale" in message and "stridefs index" in message and "secret" not in message
    os.unlink(f"{foreign}.stridefs-index")
    message = stridefs("ls", f"{web.url}/foreign.sqfs", status=1).stderr
    assert "no such object" in message and "stridefs index" in message


def test_index_refuses_a_url_that_it_cannot_write_beside(foreign, web):
    stridefs("index", f"{web.url}/foreign.sqfs", status=1)
    assert web.body_bytes < foreign.stat().st_size / 2


def test_an_image_in_s3_is_indexed_where_it_lies(source, s3, seaweed, tmp_path):
    image = squash(source, tmp_path / "image", "-comp", "lz4")
    seaweed.request("PUT", "/data/foreign?.sqfs", image.read_bytes())
    stridefs("index", "s3://data/foreign?.sqfs")
    assert json.loads(stridefs("verify", "--json", "s3://data/foreign?.sqfs").stdout)["checksums"]
    with mounted("s3://data/foreign?.sqfs", tmp_path / "mnt") as folder:
        assert_same_tree(source, folder)
