"""Data that fit in memory, and packing a folder."""

import time
from pathlib import Path

from ..contenders import (KERNEL_EROFS, KERNEL_SQUASHFS, LOOSE, OURS, SQUASHFUSE,
                          SQUASHFUSE_WITH_CAT, WEBDATASET, IdleDaemon)
from ..datasets import FASHION_MNIST, PHOTOS, SCATTERED_PHOTOS
from ..epoch import Setup, as_shards, disk_limit, epoch, streaming_rate
from ..packing import timed_pack
from ..results import Figure, Outcome, Row, at_least, at_most
from ..session import Session
from ..sources import cold_source
from ..system import MIB, kernel_mount, run
from ..workspace import MKFS_EROFS, MKSQUASHFS_RAW, PACK, Packer

KERNEL_BYTES_PER_FILE = 1638
WARM_DECODING = Setup(PHOTOS, "ram", decode=True, epochs=3)


def cold(session: Session) -> Outcome:
    """A cold shuffled epoch of 10,000 JPEGs of 117 KB, on the hard disk model."""
    setup = Setup(PHOTOS)
    rows = [epoch(session, setup, contender) for contender in (
        OURS, LOOSE, SQUASHFUSE_WITH_CAT, SQUASHFUSE, KERNEL_SQUASHFS, KERNEL_EROFS)]
    rows.append(shards := epoch(session, as_shards(setup), WEBDATASET))
    ours, loose, cat = rows[:3]
    return Outcome(rows, [
        at_least(0.8, "against the streaming rate", ours.rate / streaming_rate(session, setup)),
        disk_limit(session, setup, ours),
        at_least(11, "against loose files", ours.rate / loose.rate),
        at_least(1, "against squashfuse_ll with `cat`", ours.rate / cat.rate),
        Figure("against WebDataset", ours.rate / shards.rate),
        at_most(2, "first batch", ours.first_batch_seconds, " s")])


def cold_tiny(session: Session) -> Outcome:
    """A cold shuffled epoch of Fashion-MNIST as 60,000 PNGs, on the hard disk model."""
    setup = Setup(FASHION_MNIST)
    ours, loose = epoch(session, setup, OURS), epoch(session, setup, LOOSE)
    in_ram = epoch(session, Setup(FASHION_MNIST, "ram", preloaded_share=1), LOOSE, "warm in RAM")
    return Outcome([ours, loose, in_ram], [
        at_least(0.4, "against loose files warm in RAM", ours.rate / in_ram.rate),
        Figure("against loose files", ours.rate / loose.rate)])


def warm(session: Session) -> Outcome:
    """Later epochs of the 10,000 JPEGs, when they are in memory."""
    setup = Setup(PHOTOS, "ram", epochs=6)
    idle = IdleDaemon(files=session.scaled(PHOTOS.count))
    rows = [epoch(session, setup, each) for each in (OURS, LOOSE, SQUASHFUSE, idle)]
    ours, loose, squashfuse, limit = rows
    return Outcome(rows, [
        at_least(2, "against squashfuse_ll", ours.rate / squashfuse.rate),
        Figure("against ext4", ours.rate / loose.rate),
        Figure("against a daemon that does nothing", ours.rate / limit.rate)])


def warm_decode(session: Session) -> Outcome:
    """Later epochs of the 10,000 JPEGs, when they are in memory, with decoding."""
    ours, loose = epoch(session, WARM_DECODING, OURS), epoch(session, WARM_DECODING, LOOSE)
    return Outcome([ours, loose], [at_least(0.97, "against ext4", ours.rate / loose.rate)])


def memory(session: Session) -> Outcome:
    """Memory after a cold epoch: the daemon, the page cache and the kernel's inodes together."""
    outcome = Outcome([], [])
    for name, dataset in ("10,000 JPEGs", PHOTOS), ("60,000 PNGs", FASHION_MNIST):
        ours = epoch(session, Setup(dataset), OURS, name)
        footprint = sum(-(-sample.size // 4096) * 4096 + KERNEL_BYTES_PER_FILE
                        for sample in session.workspace.samples(session.dataset(dataset)))
        outcome.rows.append(ours)
        outcome.figures.append(at_most((1.15 * footprint + 64 * MIB) / 1e6,
                                       f"{name}, whose footprint is {footprint / 1e6:,.0f} MB",
                                       ours.detail("charged_bytes") / 1e6, " MB"))
    return outcome


def resident(session: Session) -> Outcome:
    """A first epoch of the 10,000 JPEGs, from an image that is in the page cache already."""
    ours = epoch(session, Setup(PHOTOS, preloaded_share=1), OURS)
    return Outcome([ours], [at_most(5, "share read from the device",
                                    100 * ours.read_bytes / ours.detail("data_bytes"), "%")])


def pack_warm(session: Session) -> Outcome:
    """Packing the 10,000 JPEGs from the page cache on to tmpfs."""
    dataset, workspace = session.dataset(PHOTOS), session.workspace

    def second_time(packer: Packer) -> Row:
        target = workspace.new_folder()
        with workspace.opened(dataset) as source, kernel_mount("tmpfs", "tmpfs", target):
            for _ in range(2):  # the first fills the page cache
                row = timed_pack(packer, session.program, source, target / "image", dataset.count)
        return row

    ours, squashfs, erofs = (
        session.measure(packer.name, (dataset, packer), lambda: workspace.volume(dataset),
                        lambda: second_time(packer), peer=packer != PACK)
        for packer in (PACK, MKSQUASHFS_RAW, MKFS_EROFS))
    return Outcome([ours, squashfs, erofs], [
        at_least(1, "against the faster peer", ours.rate / max(squashfs.rate, erofs.rate))])


def pack_cold(session: Session) -> Outcome:
    """Packing 10,000 JPEGs that lie on the hard disk model in an order unrelated to their names."""
    dataset, image = session.dataset(SCATTERED_PHOTOS), session.workspace.new_folder() / "image"

    def perform() -> Row:
        with cold_source(session, dataset, None, "hard-disk") as source:
            row = timed_pack(PACK, session.program, Path(source.location), image, dataset.count)
            source.add_counts(row)
        image.unlink()
        start = time.monotonic()
        run("dd", "if=/dev/zero", f"of={image}", "bs=4M", f"count={row.details['image_bytes']}",
            "iflag=count_bytes", "oflag=direct", "conv=fsync")
        row.details["write_seconds"] = time.monotonic() - start
        image.unlink()
        return row

    ours = session.measure(PACK.name, (dataset, PACK), lambda: session.workspace.volume(dataset),
                           perform, peer=False)
    # The image's first files lie all over the disk, so writing cannot begin before reading ends.
    stream_seconds = ours.items / streaming_rate(session, Setup(SCATTERED_PHOTOS))
    return Outcome([ours], [
        at_least(0.7, "against the streaming rate", stream_seconds / ours.seconds),
        Figure("the same for a bare stream, and then `dd` of as many bytes",
               stream_seconds / (stream_seconds + ours.detail("write_seconds")))])


CASES = [cold, cold_tiny, warm, warm_decode, memory, resident, pack_warm, pack_cold]
