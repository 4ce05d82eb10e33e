"""Loaders under `stridefs run`, whose hook tells the mount the order."""

from dataclasses import replace

from ..contenders import LOOSE, OURS_HOOKED, WEBDATASET, Stridefs
from ..datasets import MANY_PHOTOS, PHOTOS, THUMBNAILS, Kind, rows
from ..epoch import Setup, as_shards, disk_limit, epoch, streaming_rate
from ..job import Order
from ..results import Figure, Outcome, at_least
from ..session import Session
from ..workspace import PACK_SHUFFLED
from .beyond import QUARTER

ON_EXT4 = replace(LOOSE, label="the same file on ext4")
ARRAYS: dict[str, tuple[Kind, Kind]] = {"HDF5": ("hdf5", "sparse-hdf5"),
                                        "mapped .npy": ("npy", "sparse-npy")}


def with_full_cache(setup: Setup) -> Setup:
    """Where reads can hit the page cache, a sampled peer starts with it full, as it would end."""
    return replace(setup, preloaded_share=setup.memory_share or 0)


def samplers(session: Session) -> Outcome:
    """Orders that cannot be inferred; 100,000 files of 10 KB, hard disk, a quarter in memory."""
    base, outcome = Setup(THUMBNAILS, memory_share=QUARTER), Outcome([], [])
    orders: dict[Order, str] = {"subset": "unseeded Subset", "weighted": "WeightedRandomSampler",
                                "csv": "paths from a CSV"}
    for order, label in orders.items():
        setup = replace(base, order=order)
        ours = epoch(session, setup, OURS_HOOKED, label)
        # To loose files, all random orders that repeat no sample are alike.
        loose_setup = with_full_cache(setup) if order == "weighted" else base
        loose = epoch(session, loose_setup, LOOSE, label)
        outcome.rows += ours, loose
        outcome.figures.append(at_least(25, f"{label}, against loose files",
                                        ours.rate / loose.rate))
    return outcome


def against_plain_loop(session: Session, order: Order, label: str) -> Outcome:
    plain = Setup(PHOTOS, memory_share=QUARTER)
    outcome, gains = Outcome([], []), []
    for setup, name in (plain, "a plain loop"), (replace(plain, order=order), label):
        ours, loose = (epoch(session, setup, each, name) for each in (OURS_HOOKED, LOOSE))
        outcome.rows += ours, loose
        gains.append(ours.rate / loose.rate)
    outcome.figures += [Figure("against loose files", gains[1]),
                        at_least(0.9, "that gain, against a plain loop's", gains[1] / gains[0])]
    return outcome


def lightning(session: Session) -> Outcome:
    """Lightning's `Trainer.fit`; 10,000 files of 117 KB, hard disk, a quarter in memory."""
    return against_plain_loop(session, "lightning", "Lightning")


def hugging_face(session: Session) -> Outcome:
    """Hugging Face's `Trainer` over the same files, whose paths are in a shuffled `Dataset`."""
    return against_plain_loop(session, "trainer", "Hugging Face")


def timm(session: Session) -> Outcome:
    """timm's `create_loader` over the same files."""
    return against_plain_loop(session, "timm", "timm")


def extents(session: Session) -> Outcome:
    """`--shuffle extents` over 40,000 files of 117 KB on the hard disk model; a tenth in memory."""
    setup = Setup(MANY_PHOTOS, memory_share=0.1)
    ours = epoch(session, setup, Stridefs("stridefs run --shuffle extents", PACK_SHUFFLED,
                                          run_options=("--shuffle", "extents")))
    loose = epoch(session, setup, LOOSE)
    shards = epoch(session, as_shards(setup), WEBDATASET)
    return Outcome([ours, loose, shards], [
        at_least(0.9, "against the streaming rate", ours.rate / streaming_rate(session, setup)),
        disk_limit(session, setup, ours),
        Figure("against WebDataset", ours.rate / shards.rate),
        Figure("against loose files", ours.rate / loose.rate)])


def dense_rows(session: Session) -> Outcome:
    """10,000 shuffled rows of 77 KB in one file on the hard disk model; a quarter in memory."""
    outcome = Outcome([], [])
    for label, (kind, _) in ARRAYS.items():
        setup = Setup(rows(kind), memory_share=QUARTER)
        ours = epoch(session, setup, OURS_HOOKED, label)
        plain = epoch(session, with_full_cache(setup), ON_EXT4, label)
        outcome.rows += ours, plain
        outcome.figures.append(at_least(4, f"{label}, against ext4", ours.rate / plain.rate))
    return outcome


def sparse_rows(session: Session) -> Outcome:
    """10,000 shuffled rows of 77 KB, 98% zeros, on the hard disk model; memory for a quarter."""
    outcome = Outcome([], [])
    for label, (dense_kind, kind) in ARRAYS.items():
        setup = Setup(rows(kind), memory_share=QUARTER)
        ours = epoch(session, setup, OURS_HOOKED, label)
        # ext4 stores zeros like any other bytes.
        plain = epoch(session, with_full_cache(replace(setup, dataset=rows(dense_kind))), ON_EXT4,
                      label)
        in_ram = epoch(session, Setup(rows(kind), "ram", preloaded_share=1), ON_EXT4,
                       f"{label}, warm in RAM")
        outcome.rows += ours, plain, in_ram
        either = [at_least(10, f"{label}, against ext4", ours.rate / plain.rate),
                  at_least(0.8, f"{label}, against warm speed", ours.rate / in_ram.rate)]
        excused = any(figure.verdict == "met" for figure in either)
        outcome.figures += [replace(figure, excused=excused) for figure in either]
    return outcome


CASES = [samplers, lightning, hugging_face, timm, extents, dense_rows, sparse_rows]
