"""Loose files under stridefs, with no packing."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import replace

from ..contenders import LOOSE, S3FS, Stridefs
from ..datasets import PHOTOS
from ..epoch import Setup, epoch
from ..listed_bucket import ListedBucket
from ..object_store import DELAY_SECONDS
from ..proxy import Proxy
from ..results import Figure, Outcome, Row, at_least, at_most
from ..s3_client import fetch_all, list_in_turn
from ..session import Session
from ..system import Failure, run
from .beyond import QUARTER

UNPACKED = Stridefs("stridefs, loose", packer=None)
UNPACKED_HOOKED = Stridefs("stridefs run, loose", packer=None, run_options=())
BARE_REQUESTS = 64
LISTED_KEYS = 1_000_000


def bare_client(session: Session) -> Row:
    dataset = session.dataset(PHOTOS)

    def perform() -> Row:
        store = session.object_store
        names = [each.name for each in session.workspace.samples(dataset)]
        prefix, start = store.upload(dataset, None), time.monotonic()
        fetch_all(store.proxy.port, [f"/{prefix}/{name}" for name in names], BARE_REQUESTS)
        return Row("", len(names), time.monotonic() - start)

    return session.measure(f"a bare client, {BARE_REQUESTS} in flight", "bare client",
                           lambda: session.workspace.volume(dataset), perform, peer=True)


def loose_s3(session: Session) -> Outcome:
    """A cold shuffled epoch of 10,000 JPEGs of 117 KB as loose objects, their listing included."""
    setup = Setup(PHOTOS, "s3")
    ours = {"fitting": epoch(session, setup, UNPACKED, "fitting"),
            "a quarter in memory": epoch(session, replace(setup, memory_share=QUARTER),
                                         UNPACKED_HOOKED, "a quarter in memory")}
    s3fs, bare = epoch(session, setup, S3FS), bare_client(session)
    outcome = Outcome([*ours.values(), s3fs, bare], [])
    for label, row in ours.items():
        outcome.figures += (
            at_least(40, f"{label}, against s3fs", row.rate / s3fs.rate),
            at_least(0.8, f"{label}, against the bare client", row.rate / bare.rate),
            at_most(1.1, f"{label}, requests a sample", row.requests / row.items, ""))
    return outcome


def loose_folder(session: Session) -> Outcome:
    """A cold shuffled epoch of the 10,000 JPEGs in their folder, its listing included."""
    outcome = Outcome([], [])
    for label, setup, target in [("network of 1 ms", Setup(PHOTOS, "network"), 1.5),
                                 ("network of 5 ms", Setup(PHOTOS, "far-network"), 5),
                                 ("hard disk", Setup(PHOTOS), 3)]:
        ours, direct = (epoch(session, setup, each, label) for each in (UNPACKED, LOOSE))
        outcome.rows += ours, direct
        outcome.figures.append(at_least(target, f"{label}, against the folder",
                                        ours.rate / direct.rate))
    return outcome


def loose_listing(session: Session) -> Outcome:
    """Listing a million keys in one flat folder, from a simulated bucket 30 ms away."""
    count = session.scaled(LISTED_KEYS)

    def by_stridefs(proxy: Proxy) -> int:
        return int(json.loads(run(session.program, "info", "--json", "-os3_anonymous",
                                  f"-os3_endpoint={proxy.url}", "s3://bucket/keys/"))["files"])

    def measure(label: str, lister: Callable[[Proxy], int]) -> Row:
        def perform() -> Row:
            with Proxy(0, DELAY_SECONDS) as proxy:
                proxy.fault = ListedBucket(b"keys/%s.jpg" % os.urandom(8).hex().encode()
                                           for _ in range(count))
                start = time.monotonic()
                if lister(proxy) != count:
                    raise Failure("the listing is incomplete")
                return Row("", count, time.monotonic() - start, requests=len(proxy.requests))

        return session.measure(label, label, lambda: None, perform, peer=lister is not by_stridefs)

    ours = measure("stridefs", by_stridefs)
    stream = measure("one stream of requests",
                     lambda proxy: list_in_turn(proxy.port, "/bucket", "keys/"))
    return Outcome([ours, stream], [at_least(5, "against one stream", ours.rate / stream.rate),
                                    Figure("requests, against one stream",
                                           ours.requests / stream.requests)])


CASES = [loose_s3, loose_folder, loose_listing]
