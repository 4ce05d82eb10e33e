"""Millions of files, and images that other tools made."""

import os
import random
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..cgroup import memory_cgroup
from ..contenders import OURS, SQUASHFUSE, Contender, IdleDaemon, Site
from ..datasets import PHOTOS
from ..epoch import Setup, epoch
from ..packing import timed_pack
from ..results import Figure, Outcome, Row, at_least, at_most
from ..session import Session
from ..system import BUILD_DIR, MIB, STRIDEFS, Failure, drop_from_page_cache
from ..workspace import MKSQUASHFS, PACK, Packer

MKSQUASHFS_TAR = Packer("mksquashfs", ("-tar", "-no-duplicates"))
SQUASHFUSE_FROM_TAR = replace(SQUASHFUSE, packer=MKSQUASHFS_TAR)
# mksquashfs -tar takes minutes over 100,000 entries in one folder.
SQUASHFUSE_ON_OURS = replace(SQUASHFUSE, label="squashfuse_ll on our image", packer=PACK)
# Ten times the entries would cost ten times as much each if the cost were one order worse.
LINEAR, LOGARITHMIC = 1.5, 3
LOOKUPS = 20_000


@dataclass(frozen=True)
class Tar:
    """The arguments of tar-stream."""

    files: int
    files_per_folder: int = 1000
    min_bytes: int = 32
    max_bytes: int = 160

    def scaled(self, session: Session) -> "Tar":
        return replace(self, files=session.scaled(self.files))

    def path(self, file: int) -> str:
        return f"{file // self.files_per_folder:06}/{file:08}.txt"


TWO_MILLION, TWENTY_MILLION = Tar(2_000_000), Tar(20_000_000)


def pack_tar(tar: Tar, packer: Packer, image: Path, stridefs: Path = STRIDEFS) -> Row:
    with subprocess.Popen([BUILD_DIR / "tar-stream", *map(str, vars(tar).values())],
                          stdout=subprocess.PIPE) as source:
        return timed_pack(packer, stridefs, "-", image, tar.files, source.stdout)


def fuse_inodes() -> int:
    return int(Path("/proc/slabinfo").read_text().partition("fuse_inode")[2].split()[0])


def on_cold_mount(session: Session, tar: Tar, contender: Contender, label: str,
                  action: Callable[[Path, Tar], Row]) -> Row:
    """Adds to the action's figures the time to mount, the daemon's memory and the new inodes."""
    workspace, packer, tar = session.workspace, contender.packer or PACK, tar.scaled(session)

    def image() -> Path:
        return workspace.kept(f"tar-{'-'.join(map(str, vars(tar).values()))}.{packer.name}",
                              lambda path: pack_tar(tar, packer, path), workspace.stamp(packer))

    def perform() -> Row:
        drop_from_page_cache(image())
        with memory_cgroup() as cgroup:
            site = Site(str(image()), workspace.new_folder(), cgroup, session.program)
            inodes, start = fuse_inodes(), time.monotonic()
            with contender.mount(site) as root:
                mount_seconds = time.monotonic() - start
                row = action(root, tar)
                row.details |= {"mount_seconds": mount_seconds, "inodes": fuse_inodes() - inodes}
                row.resident_bytes = cgroup.peak_resident_bytes()
        return row

    return session.measure(f"{contender.label}, {label}", (tar, contender, action.__name__), image,
                           perform, peer=contender != OURS)


def walk(root: Path, tar: Tar) -> Row:
    start = time.monotonic()
    files = sum(len(names) for _, _, names in os.walk(root))
    if files != tar.files:
        raise Failure(f"the walk found {files} of {tar.files} files")
    return Row("", files, time.monotonic() - start)


def look_up(root: Path, tar: Tar) -> Row:
    """Names that the kernel has not seen, whose neighbours have brought their metadata in."""
    files = random.Random(0).sample(range(0, tar.files, 2), min(LOOKUPS, tar.files // 2))
    for file in files:
        os.stat(root / tar.path(file))
    paths = [f"{root}/{tar.path(file + 1)}" for file in files]
    start = time.monotonic()
    for path in paths:
        os.stat(path)
    return Row("", len(paths), time.monotonic() - start)


def read_one(root: Path, tar: Tar) -> Row:
    start = time.monotonic()
    if len((root / tar.path(tar.files * 2 // 3)).read_bytes()) < tar.min_bytes:
        raise Failure("a file came back short")
    return Row("", 1, time.monotonic() - start)


def pack_many(session: Session) -> Outcome:
    """Packing a tar stream of files of about 100 bytes."""
    def measure(tar: Tar, packer: Packer, label: str) -> Row:
        def perform() -> Row:
            image = session.workspace.new_folder() / "image"
            row = pack_tar(tar, packer, image, session.program)
            image.unlink()
            return row

        tar = tar.scaled(session)
        return session.measure(f"{packer.name}, {label}", (tar, packer), lambda: None, perform,
                               peer=packer != PACK)

    two = measure(TWO_MILLION, PACK, "2 million")
    alike = measure(replace(TWO_MILLION, min_bytes=96, max_bytes=96), PACK, "2 million of one size")
    twenty = measure(TWENTY_MILLION, PACK, "20 million")
    theirs = measure(TWO_MILLION, MKSQUASHFS_TAR, "2 million")
    return Outcome([two, alike, twenty, theirs], [
        at_least(2, "against mksquashfs", two.rate / theirs.rate),
        at_most(LINEAR, "time a file, 20 million against 2", two.rate / twenty.rate),
        at_most(LINEAR, "time a file, one size against many", two.rate / alike.rate),
        *(at_most(128 * session.scaled(millions * 10**6) / MIB + 256,
                  f"memory at {millions} million", row.resident_bytes / MIB, " MiB")
          for millions, row in ((2, two), (20, twenty)))])


def first_byte(session: Session) -> Outcome:
    """Mounting a cold local image of 20 million files, and reading one of them."""
    ours = on_cold_mount(session, TWENTY_MILLION, OURS, "20 million files", read_one)
    ours.seconds += ours.detail("mount_seconds")
    return Outcome([ours], [
        at_most(0.1, "from mount to first byte", ours.seconds, " s"),
        at_most(32, "the daemon's resident memory", ours.resident_bytes / MIB, " MiB")])


def listing(session: Session) -> Outcome:
    """A cold `os.walk` over folders of 1,000 files."""
    ours, theirs = (on_cold_mount(session, TWO_MILLION, each, "2 million files", walk)
                    for each in (OURS, SQUASHFUSE_FROM_TAR))
    twenty = on_cold_mount(session, TWENTY_MILLION, OURS, "20 million files", walk)
    idle = on_cold_mount(session, TWO_MILLION, IdleDaemon(files=session.scaled(TWO_MILLION.files)),
                         "2 million files", walk)
    return Outcome([ours, theirs, twenty, idle], [
        at_least(2, "against squashfuse_ll", ours.rate / theirs.rate),
        Figure("against a daemon that does nothing", ours.rate / idle.rate),
        at_most(0.01, "kernel inodes a file", twenty.detail("inodes") / twenty.items, "")])


def wide_folders(session: Session) -> Outcome:
    """One very wide folder, beside one of a tenth of its width: a cold listing, and lookups."""
    outcome = Outcome([], [])
    for entries, wide in (("files", Tar(2_000_000, 2_000_000)), ("folders", Tar(100_000, 1))):
        narrow = replace(wide, files=wide.files // 10)
        for verb, action, limit in ("listing", walk, LINEAR), ("lookup", look_up, LOGARITHMIC):
            small, large, theirs = (
                on_cold_mount(session, tar, contender, f"{verb} in {tar.files:,} {entries}", action)
                for tar, contender in ((narrow, OURS), (wide, OURS), (wide, SQUASHFUSE_ON_OURS)))
            outcome.rows += small, large, theirs
            outcome.figures += [
                at_most(limit, f"{verb}, time an entry among ten times the {entries}",
                        small.rate / large.rate),
                Figure(f"{verb} in {wide.files:,} {entries}, against squashfuse_ll",
                       large.rate / theirs.rate)]
    return outcome


def foreign_image(session: Session) -> Outcome:
    """A cold shuffled epoch from a default mksquashfs image of the 10,000 JPEGs, not indexed."""
    ours, theirs = (epoch(session, Setup(PHOTOS), replace(each, packer=MKSQUASHFS))
                    for each in (OURS, SQUASHFUSE))
    return Outcome([ours, theirs], [at_least(8, "against squashfuse_ll", ours.rate / theirs.rate)])


CASES = [pack_many, first_byte, listing, wide_folders, foreign_image]
