"""The objects under an S3 prefix, mounted or packed as they are."""

import hashlib
import itertools
import json
import os
import random
import re
import subprocess

import pytest

from bench.listed_bucket import ListedBucket, contents
from bench.proxy import Fault, reply
from stores import failing
from support import MIB, STRIDEFS, is_sanitized, mounted, pack, stats, stridefs, wait_until
from test_cache import evict
from trees import assert_same_tree, make_image_folder, read

ODD_KEYS = ["a b", "a+b", "100%", "%41", "日本語/é.jpg", "a&b<c>'\"", "q?x=1#y", "a/b", "a-b", "a.b/c"]


def upload(seaweed, source, prefix):
    for path in filter(os.path.isfile, source.rglob("*")):
        seaweed.upload(path, f"{prefix}/{path.relative_to(source)}")
    return f"s3://data/{prefix}/"


@pytest.fixture(scope="module")
def photos(seaweed, tmp_path_factory):
    source = make_image_folder(tmp_path_factory.mktemp("photos") / "source", 2500, 30_000)
    for name in [*ODD_KEYS, "class001-b/x", "class001.txt"]:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(name)
    (source / "empty").touch()
    (source / "large").write_bytes(random.Random(1).randbytes(9 * MIB))
    return source, upload(seaweed, source, "photos")


def gets(s3):
    return [request for request in s3.requests if "list-type" not in request.target]


def listed(*options, status=0):
    result = stridefs("ls", "-R", *options, "s3://data/keys/", status=status)
    return result.stdout.splitlines(), result.stderr


def test_a_prefix_is_shown_as_a_tree_despite_faults(photos, s3, tmp_path):
    source, prefix = photos
    s3.fault = failing(50)
    with mounted(prefix, tmp_path / "mount") as mount:
        assert_same_tree(source, mount, metadata=False)


def test_an_announced_epoch_beyond_memory_fetches_each_object_once(photos, s3, tmp_path):
    source, prefix = photos
    order = random.Random(1).sample(sorted(source.glob("class*/*.jpg")), 2500)
    names = [path.relative_to(source) for path in order]
    with mounted(prefix, tmp_path / "mount", "memory=64M") as mount:
        stridefs("announce", mount, input="\n".join(map(str, names)))
        assert [read(mount / name) for name in names] == list(map(read, order))
        assert stats(mount)["predicted_reads"] >= 0.95 * len(names)
    assert len(gets(s3)) <= 1.1 * len(names)
    assert len({request.connection for request in gets(s3)}) > 8


def test_objects_that_fit_are_fetched_once_whatever_the_kernel_drops(seaweed, s3, source, tmp_path):
    prefix = upload(seaweed, make_image_folder(source, 50, 30_000), "dropped")
    with mounted(prefix, tmp_path / "mount") as mount:
        paths = list(mount.glob("*/*"))
        stridefs("warm", mount)
        for _ in range(3):
            assert all(map(read, paths))
            evict(*paths)
    assert len(gets(s3)) == len(paths) == 50


def test_a_pack_of_a_prefix_is_that_of_its_files(photos, s3, tmp_path):
    source, prefix = photos
    stridefs("pack", "--exclude", "class002/", prefix, "s3://data/photos.sqfs")
    assert len({request.connection for request in gets(s3)}) > 16
    assert not any("class002" in request.target for request in gets(s3))
    with mounted("s3://data/photos.sqfs", tmp_path / "remote") as remote, \
            mounted(pack(source, "--force", "--exclude", "class002/"), tmp_path / "local") as local:
        assert_same_tree(local, remote, metadata=False)
    for name in "one", "other":
        stridefs("pack", prefix + "class001/", tmp_path / name)
    assert read(tmp_path / "one") == read(tmp_path / "other")


def test_a_changed_object_gives_an_error_until_it_is_listed_again(seaweed, s3, source, tmp_path):
    make_image_folder(source, 3, 5000, classes=1)
    prefix, cache = upload(seaweed, source, "relisted"), f"cache_dir={tmp_path}/cache"
    cached, replaced, deleted = (f"class000/{number:07}.jpg" for number in range(3))
    with mounted(prefix, tmp_path / "mount", cache) as mount:
        old = read(mount / cached)
    for name in cached, replaced:
        seaweed.request("PUT", f"/data/relisted/{name}", read(source / name).swapcase())
    seaweed.request("DELETE", f"/data/relisted/{deleted}")
    s3.requests.clear()
    with mounted(prefix, tmp_path / "mount", cache, f"log_file={tmp_path}/log") as mount:
        assert read(mount / cached) == old and len(s3.requests) == 1
        for name, what in (replaced, "changed"), (deleted, "gone"):
            with pytest.raises(OSError):
                read(mount / name)
            assert f"{name}: it has {what} since it was listed" in (tmp_path / "log").read_text()
    with mounted(prefix, tmp_path / "mount", cache, "relist") as mount:
        assert read(mount / cached) == old.swapcase() and not (mount / deleted).exists()


def test_an_object_that_is_closed_to_us_fails_at_once_and_alone(photos, s3, tmp_path):
    source, prefix = photos
    denial = reply(403, b"<Error><Code>AccessDenied</Code></Error>")
    s3.fault = lambda request: denial if request.target.endswith("/a-b") else None
    with mounted(prefix, tmp_path / "mount") as mount:
        with pytest.raises(OSError):
            read(mount / "a-b")
        assert read(mount / "a+b") == b"a+b" and stats(mount)["storage_retries"] == 0
    assert "a-b: access is denied" in stridefs("pack", prefix, tmp_path / "i", status=1).stderr


def test_an_object_without_ranges_fails_alone(photos, s3, tmp_path):
    s3.fault = lambda request: Fault.IGNORE_RANGE if request.target.endswith("/a-b") else None
    result = stridefs("extract", photos[1], tmp_path / "out", status=1)
    assert "a-b" in result.stderr and read(tmp_path / "out/a+b") == b"a+b"


def test_an_image_inside_its_prefix_is_not_packed_again(seaweed, s3, source):
    prefix = upload(seaweed, make_image_folder(source, 2, 100), "with-image")
    for _ in range(2):
        stridefs("pack", "--force", prefix, prefix + "x.sqfs")
    assert "x.sqfs" not in stridefs("ls", prefix + "x.sqfs").stdout


def test_a_stalled_page_is_asked_for_again(s3):
    faults = iter([None, Fault.STALL])
    s3.fault = lambda request: next(faults, None) or ListedBucket([b"keys/a"], 9)(request)
    assert listed("-opatience=30s")[0] == ["a"]


def test_a_listing_holds_up_no_other_run_and_ends_with_its_own(s3, source, tmp_path):
    def page(request):
        return reply(200,
                     b"<ListBucketResult>%s<IsTruncated>true</IsTruncated><NextContinuationToken>"
                     b"%d</NextContinuationToken></ListBucketResult>"
                     % (contents(b"keys/a").encode(), len(s3.requests)))

    def is_running():
        return subprocess.run(["pgrep", "-f", f"{tmp_path}/endless"]).returncode == 0

    s3.fault, s3.delay_s = page, 0.02
    image = pack(make_image_folder(source, 1, 100))
    with subprocess.Popen([STRIDEFS, "run", "s3://data/keys/", tmp_path / "endless", "--",
                           "true"]) as endless:
        try:
            wait_until(lambda: len(s3.requests) > 3)
            stridefs("run", image, tmp_path / "other", "--", "true", timeout=30)
        finally:
            endless.kill()
    wait_until(lambda: not is_running())


def test_stats_say_when_packing_would_pay(photos, s3, tmp_path):
    source, prefix = photos
    s3.delay_s = 0.1
    with mounted(prefix, tmp_path / "mount") as mount:
        assert "stridefs pack" not in stridefs("stats", mount).stdout
        for path in source.glob("class00[0-3]/*.jpg"):
            read(mount / path.relative_to(source))
        assert stats(mount)["packing_gain"] >= 2 and "times as fast" in stridefs("stats",
                                                                                 mount).stdout


def test_mistakes_are_named(photos, s3):
    for location, cause in [("s3://data/photos", "write s3://data/photos/"),
                            ("s3://data/absent/", "there are no objects under"),
                            ("s3://absent/x/", "no such bucket"),
                            ("s3://data", "a prefix that ends in a slash")]:
        assert cause in stridefs("info", location, status=1).stderr
    assert "s3:ListBucket" in stridefs("info", "-os3_anonymous", photos[1], status=1).stderr
    assert "ends in a slash" in stridefs("pack", "s3://data/photos", "x", status=1).stderr


def random_keys(rng):
    """Flat or nested, in the alphabets that people use."""
    shape = rng.choice([
        lambda n: f"img_{n:07}.jpg", lambda n: hashlib.md5(b"%d" % n).hexdigest(),
        lambda n: f"n{n % 37:08}/n{n % 37:08}_{n}.JPEG", lambda n: f"{n}.png",
        lambda n: f"{'-.'[n % 2]}{n}", lambda n: "".join(rng.choices("猫犬鳥é~", k=6)) + f"{n}",
        lambda n: "/".join(rng.choices(["a", "a-", "a-1", "a.1", "a0", "a 1"], k=3)) + f"/{n}"])
    return [shape(number) for number in range(rng.choice([1, 50, 4000]))]


@pytest.mark.parametrize("order", [bytes, lambda key: key.replace(b"/", b"\1")],
                         ids=["by bytes", "by folders"])
def test_a_parallel_listing_finds_every_key(s3, order):
    for seed in range(25):
        keys = random_keys(random.Random(seed))
        s3.requests.clear()
        s3.fault = ListedBucket([b"k", b"keys0", *(f"keys/{key}".encode() for key in keys)], 40,
                                order)
        assert set(keys) <= set(listed()[0]), seed
        assert len(s3.requests) <= 6 * len(keys) / 40 + 20, seed
        assert not any(re.search(r"(%2F|/)(\.+|%2F|/)$", each.target) for each in s3.requests), seed
        assert len(keys) < 4000 or len({request.connection for request in s3.requests}) > 1


def test_folders_whose_names_count_up_are_listed_whole(seaweed, s3):
    keys = [f"class{number % 5}/{number:05}" for number in range(3000)]
    for key in keys:
        seaweed.request("PUT", f"/data/counting/{key}", b"x")
    assert set(keys) <= set(stridefs("ls", "-R", "s3://data/counting/").stdout.splitlines())
    assert sum("start-after" not in request.target for request in s3.requests) <= 5


def test_a_server_that_skips_keys_after_a_guess_loses_none(s3):
    keys = [f"{number:04}" for number in range(2000)]
    whole, gappy = (ListedBucket([f"keys/{key}".encode() for key in some], 40)
                    for some in (keys, keys[1::2]))
    s3.fault = lambda request: (gappy if "start-after" in request.target else whole)(request)
    assert listed()[0] == keys


def test_odd_keys_work_or_are_named(s3):
    def describe(key):
        cold = "<StorageClass>GLACIER</StorageClass>" * (b"cold" in key)
        return contents(key, int(not key.endswith(b"marker/")), cold)

    kept = ["both/inner", "line\nbreak", "marker/", "sp ace+plus%"]
    left_out = ["both", "/lead", "a//b", "./dot", "up/../x", "cold", "full/", "n" * 256]
    s3.fault = ListedBucket([f"keys/{key}".encode() for key in kept + left_out + ["nul\0"]], 3,
                            describe=describe)
    names, warnings = listed()
    assert sorted(name.rstrip("/") for name in names) == [
        "both", "both/inner", "full", "line\\x0abreak", "marker", "sp ace+plus%"]
    for key in *left_out, "nul":
        assert f"leaving out s3://data/keys/{key}:" in warnings


def test_an_object_that_has_been_restored_is_kept(s3):
    def bucket(more):
        return ListedBucket([b"keys/a"], describe=lambda key: contents(
            key, more=f"<StorageClass>DEEP_ARCHIVE</StorageClass>{more}"))

    restored = "<RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress></RestoreStatus>"
    s3.fault = lambda request: bucket(
        restored * ("x-amz-optional-object-attributes" in request.headers))(request)
    assert listed() == (["a"], "")


def test_empty_pages_are_passed_and_senseless_ones_refused(s3):
    def page(body):
        return reply(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def more(token):
        return ("<IsTruncated>true</IsTruncated>"
                f"<NextContinuationToken>{token}</NextContinuationToken>")

    pages = iter([page(""), page(more(1)), page(more(2)), page(contents(b"keys/a%20b"))])
    s3.fault = lambda request: next(pages)
    assert listed()[0] == ["a%2520b"]
    for answer, cause in [(page(more(1)), "where the listing goes on"),
                          (page("<IsTruncated>true</IsTruncated>"), "where the listing goes on"),
                          (page(contents(b"other")), "outside the prefix"),
                          (page("<Contents><Key>keys/a</Key></Contents>"), "is no listing"),
                          (reply(200, b"<html></html>"), "is no listing")]:
        s3.fault = lambda request: answer
        assert cause in listed(status=1)[1]


@pytest.mark.skipif(is_sanitized(), reason="a sanitizer's own memory would count")
def test_a_listing_takes_about_100_bytes_a_file_and_keeps_to_the_budget(s3, tmp_path):
    def peak_bytes(count):
        s3.fault = ListedBucket(b"keys/%012d.jpg" % number for number in range(count))
        result = subprocess.run(["/usr/bin/time", "-f%M", STRIDEFS, "info", "--json",
                                 "-omemory=200M",
                                 "s3://data/keys/"], capture_output=True, check=True, timeout=100)
        assert json.loads(result.stdout)["files"] == count
        return int(result.stderr) * 1024

    few, many = itertools.starmap(peak_bytes, [(50_000,), (700_000,)])
    assert (many - few) / 650_000 < 125
    assert "raise the setting memory" in listed("-omemory=64M", status=1)[1]
