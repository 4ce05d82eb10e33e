"""A dataset that has changed since it was packed."""

import random
import shutil
import time
from dataclasses import replace
from pathlib import Path

from .. import sources
from ..cgroup import memory_cgroup
from ..contenders import OURS, Site, Stridefs
from ..datasets import PHOTOS
from ..epoch import Setup, epoch, streaming_rate
from ..results import Outcome, Row, at_least
from ..session import Session
from ..storage import new_volume, slow_volume
from ..system import run
from ..workspace import PACK
from .beyond import QUARTER

LAYERS = 10
CHANGED_SHARE = 0.01


def make_changes(session: Session, volume: Path) -> None:
    """The files are as in the base, so that the loader's check of their bytes holds."""
    dataset, workspace = session.dataset(PHOTOS), session.workspace
    names = [each.name for each in random.Random(0).sample(workspace.samples(dataset),
                                                           int(dataset.count * CHANGED_SHARE))]
    room = 3 * len(names) * dataset.sample_bytes
    with workspace.opened(dataset) as base, new_volume(volume, workspace.new_folder(), room,
                                                       1000) as disk:
        for number, name in enumerate(names):
            for folder in disk / "changes", disk / f"{number % LAYERS}":
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(base / name, folder / name)
        for number in range(LAYERS):
            run(*PACK.command(disk / f"{number}", disk / f"{number}.sqfs"))


def layers(session: Session) -> Outcome:
    """A cold shuffled epoch of 10,000 JPEGs on a hard disk, 1% of them changed on a second."""
    workspace, outcome = session.workspace, Outcome([], [])
    volume = workspace.kept(f"{session.dataset(PHOTOS).name}.changes.ext4",
                            lambda path: make_changes(session, path), workspace.stamp(PACK))
    for label, setup in [("fitting", Setup(PHOTOS)),
                         ("a quarter in memory", Setup(PHOTOS, memory_share=QUARTER))]:
        plain = epoch(session, setup, OURS, label)
        outcome.rows.append(plain)
        for kind in "a folder of changes", "ten layers":
            with slow_volume(volume, disk := workspace.new_folder()):
                settings = ([f"layer={disk}/{number}.sqfs" for number in range(LAYERS)]
                            if kind == "ten layers" else [f"changes={disk}/changes"])
                row = epoch(session, setup, Stridefs(kind, settings=tuple(settings)), label)
            outcome.rows.append(row)
            outcome.figures.append(at_least(0.9, f"{kind}, {label}, against the plain image",
                                            row.rate / plain.rate))
    return outcome


def pack_mount(session: Session) -> Outcome:
    """Packing a mount of the 10,000 JPEGs, cold on the hard disk, with a quarter in memory."""
    dataset, workspace = session.dataset(PHOTOS), session.workspace

    def perform() -> Row:
        with sources.cold_source(session, dataset, PACK,
                                 "hard-disk") as source, memory_cgroup() as cgroup:
            site = Site(source.location, workspace.new_folder(), cgroup, session.program)
            site = replace(site,
                           budget_bytes=max(int(QUARTER * workspace.data_bytes(dataset)), 64 << 20))
            image, start = workspace.new_folder() / "image", time.monotonic()
            with OURS.mount(site) as folder:
                run(*PACK.command(folder, image, session.program))
            row = Row("", dataset.count, time.monotonic() - start)
            source.add_counts(row)
            image.unlink()
            return row

    ours = session.measure("stridefs pack", "pack of a mount",
                           lambda: workspace.volume(dataset, PACK),
                           perform, peer=False)
    return Outcome([ours], [at_least(0.7, "against the streaming rate",
                                     ours.rate / streaming_rate(session, Setup(PHOTOS)))])


CASES = [layers, pack_mount]
