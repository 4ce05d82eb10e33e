"""An image in the object store model."""

import re
from collections.abc import Callable
from dataclasses import replace

from ..contenders import (LOOSE, OURS, OURS_HOOKED, RCLONE, S3FS, SQUASHFUSE_OVER_S3FS,
                          WEBDATASET, Stridefs)
from ..datasets import PHOTOS
from ..epoch import Setup, as_shards, epoch, stat
from ..results import UNKNOWN, Figure, Outcome, Row, at_least, at_most
from ..session import Session
from .beyond import QUARTER
from .fits import WARM_DECODING

IN_S3 = Setup(PHOTOS, "s3")
DECODING = replace(IN_S3, decode=True, watch=True)
SUPERBLOCK_PAGE_BYTES = 4096


def waiting_percent(row: Row, has_begun: Callable[[dict[str, float]], bool]) -> float:
    """The share of the time in which any reader waited, from the first stats that qualify."""
    history = [each for each in row.details.get("history", []) if has_begun(each)]
    if not history or history[0]["time"] >= row.seconds:
        return UNKNOWN
    waited = stat(row, "wait_seconds") - history[0]["wait_seconds"]
    return float(100 * waited / (row.seconds - history[0]["time"]))


def s3_cold(session: Session) -> Outcome:
    """A cold shuffled epoch of 10,000 JPEGs of 117 KB, from the object store model."""
    rows = [epoch(session, IN_S3, each) for each in (OURS, S3FS, RCLONE, SQUASHFUSE_OVER_S3FS)]
    ours, s3fs, rclone, squashfuse = rows
    shards = epoch(session, as_shards(IN_S3), WEBDATASET)
    return Outcome([*rows, shards], [
        at_least(80, "against s3fs", ours.rate / s3fs.rate),
        at_least(2, "against squashfuse_ll over s3fs", ours.rate / squashfuse.rate),
        Figure("against rclone mount", ours.rate / rclone.rate),
        Figure("against WebDataset", ours.rate / shards.rate)])


def s3_decode(session: Session) -> Outcome:
    """A cold shuffled epoch of the 10,000 JPEGs from the object store model, with decoding."""
    ours = epoch(session, DECODING, OURS)
    in_ram = epoch(session, WARM_DECODING, LOOSE, "warm in RAM")
    return Outcome([ours, in_ram], [
        at_least(0.8, "against loose files warm in RAM", ours.rate / in_ram.rate),
        at_most(2, "readers waiting, after the first 5 s",
                waiting_percent(ours, lambda stats: stats["time"] >= 5), "%")])


def s3_beyond(session: Session) -> Outcome:
    """The 10,000 JPEGs from the object store model, decoded; a quarter in memory, no disk cache."""
    ours = epoch(session, replace(DECODING, memory_share=QUARTER), OURS)
    in_ram = epoch(session, WARM_DECODING, LOOSE, "warm in RAM")
    hooked = epoch(session, replace(DECODING, memory_share=QUARTER), OURS_HOOKED)
    return Outcome([ours, in_ram, hooked], [
        at_least(0.8, "against loose files warm in RAM", ours.rate / in_ram.rate),
        Figure("the same under `run`", hooked.rate / in_ram.rate),
        Figure("time until the order is known", min((
            each["time"] for each in ours.details.get("history", []) if each["predicted_reads"]),
            default=UNKNOWN), " s"),
        at_most(2, "readers waiting, once the order is known",
                waiting_percent(ours, lambda stats: stats["predicted_reads"] > 0), "%"),
        at_most(1.3, "fetched, against the data", ours.read_bytes / ours.detail("data_bytes"))])


def s3_disk_cache(session: Session) -> Outcome:
    """Two mounts of the 10,000 JPEGs, one after the other, with the same `cache_dir`."""
    settings = (f"cache_dir={session.workspace.new_folder()}", "cache_size=4G")
    first, second = (epoch(session, IN_S3, Stridefs(f"stridefs, {which} mount", settings=settings))
                     for which in ("first", "second"))
    data_requests = UNKNOWN
    if not session.prepare_only:
        ranges = [re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))
                  for request in session.object_store.proxy.requests]
        data_requests = sum(int(found[1]) < second.detail("data_bytes")
                            and int(found[2]) >= SUPERBLOCK_PAGE_BYTES for found in ranges if found)
    return Outcome([first, second], [
        at_most(0, "requests for data by the second mount", data_requests, "")])


def s3_ranks(session: Session) -> Outcome:
    """DistributedSampler, two ranks with a mount each of the 10,000 JPEGs; a quarter in memory."""
    ours = epoch(session, replace(IN_S3, order="distributed", ranks=2, mount_per_rank=True,
                                  memory_share=QUARTER), OURS)
    return Outcome([ours], [
        at_most(1.3, f"fetched by rank {rank}, against its share",
                stat(ours, "storage_bytes", rank) / (ours.detail("data_bytes") / 2))
        for rank in range(2)])


CASES = [s3_cold, s3_decode, s3_beyond, s3_disk_cache, s3_ranks]
