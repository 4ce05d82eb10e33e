"""Data larger than memory, with nothing installed in the training process."""

from dataclasses import replace

from ..contenders import LOOSE, OURS, OURS_HOOKED, SQUASHFUSE_AFTER_CAT, IdleDaemon, Stridefs
from ..datasets import MANY_PHOTOS, PHOTOS, TENSOR_PAIRS, THUMBNAILS, Dataset
from ..epoch import Setup, epoch, stat, streaming_rate
from ..results import Figure, Outcome, at_least, at_most
from ..session import Session

QUARTER = 0.25
SHARES = 0.1, QUARTER, 0.5, 0.75, 1.25, 1.75


def uncached_idle_daemon(session: Session, dataset: Dataset) -> IdleDaemon:
    return IdleDaemon(mode="uncached", files=session.scaled(dataset.count))


def against_loose(session: Session, setup: Setup, target: float) -> Outcome:
    ours, loose = epoch(session, setup, OURS), epoch(session, setup, LOOSE)
    return Outcome([ours, loose], [
        at_least(target, "against loose files", ours.rate / loose.rate),
        Figure("reads predicted", 100 * stat(ours, "predicted_reads") / stat(ours, "reads"), "%")])


def shuffle_small(session: Session) -> Outcome:
    """An unseeded shuffle of 100,000 files of 10 KB on the hard disk model; a quarter in memory."""
    return against_loose(session, Setup(THUMBNAILS, memory_share=QUARTER), 20)


def shuffle_large(session: Session) -> Outcome:
    """An unseeded shuffle of 40,000 files of 117 KB on the hard disk model; a quarter in memory."""
    return against_loose(session, Setup(MANY_PHOTOS, memory_share=QUARTER), 3.5)


def scratch(session: Session) -> Outcome:
    """The same with 2% in memory, and a `cache_dir` for a quarter on the machine's own disk."""
    setup = Setup(MANY_PHOTOS, memory_share=0.02)
    data_bytes = session.workspace.data_bytes(session.dataset(MANY_PHOTOS))
    settings = f"cache_dir={session.workspace.new_folder()}", f"cache_size={data_bytes // 4}"
    ours, loose = epoch(session, setup, Stridefs(settings=settings)), epoch(session, setup, LOOSE)
    return Outcome([ours, loose], [
        at_least(3.5, "against loose files", ours.rate / loose.rate),
        at_most(1, "written to the scratch file, against the data",
                stat(ours, "scratch_written_bytes") / data_bytes)])


def distributed(session: Session) -> Outcome:
    """DistributedSampler, two ranks on one mount, 10,000 files of 117 KB; a quarter in memory."""
    return against_loose(session, Setup(PHOTOS, order="distributed", ranks=2,
                                        memory_share=QUARTER), 3.5)


def in_order(session: Session) -> Outcome:
    """`shuffle=False` over 10,000 files of 117 KB on the hard disk model; a quarter in memory."""
    outcome = Outcome([], [])
    for workers in 2, 4, 8:
        setup = Setup(PHOTOS, order="in-order", workers=workers, memory_share=QUARTER)
        ours, loose = (epoch(session, setup, each, f"{workers} workers") for each in (OURS, LOOSE))
        outcome.rows += ours, loose
        outcome.figures.append(at_least(0.8, f"{workers} workers, against the streaming rate",
                                        ours.rate / streaming_rate(session, setup)))
    return outcome


def tensor_pairs(session: Session) -> Outcome:
    """`torch.load` of 400 pairs of 3 MB and 50 KB in order, from the second epoch on."""
    base = Setup(TENSOR_PAIRS, order="in-order", batch_size=16, memory_share=1 / 1.5, epochs=3)
    outcome = Outcome([epoch(session, replace(base, epochs=2), LOOSE, "data 1.5x the budget")], [])
    # There is no cliff if speed falls towards the streaming rate, and not through it.
    for excess, target in (1.1, 1.4), (1.5, 1.4), (4, 1):
        label = f"data {excess}x the budget"
        ours = epoch(session, replace(base, memory_share=1 / excess), OURS, label)
        outcome.rows.append(ours)
        outcome.figures.append(at_least(target, f"{label}, against the streaming rate",
                                        ours.rate / streaming_rate(session, base)))
    return outcome


def unpredictable(session: Session) -> Outcome:
    """An order drawn from the system's entropy, 10,000 files of 117 KB; a quarter in memory."""
    setup = Setup(PHOTOS, order="unpredictable", memory_share=QUARTER)
    ours, loose = epoch(session, setup, OURS), epoch(session, setup, LOOSE)
    share = stat(ours, "budget_bytes") / ours.detail("data_bytes")
    return Outcome([ours, loose], [
        at_least(1, "against loose files", ours.rate / loose.rate),
        at_least(0.9, "hit rate against the budget's share",
                 stat(ours, "hits") / stat(ours, "reads") / share)])


def fast_storage(session: Session) -> Outcome:
    """10,000 JPEGs shuffled and decoded, cold on the machine's own disk; a quarter in memory."""
    setup = Setup(PHOTOS, "local", decode=True, memory_share=QUARTER)
    outcome = against_loose(session, setup, 0.95)
    outcome.rows.append(limit := epoch(session, setup, uncached_idle_daemon(session, PHOTOS)))
    outcome.figures.append(Figure("a daemon that does nothing, against loose files",
                                  limit.rate / outcome.rows[1].rate))
    return outcome


def processor_time(session: Session) -> Outcome:
    """The daemon's time for a file: DistributedSampler, a local disk, a quarter in memory."""
    outcome = Outcome([], [])
    for label, dataset, epochs in ("117 KB", PHOTOS, 3), ("10 KB", THUMBNAILS, 1):
        setup = Setup(dataset, "local", "distributed", memory_share=QUARTER, epochs=epochs)
        ours = epoch(session, setup, OURS, label)
        idle = epoch(session, replace(setup, storage="ram"), uncached_idle_daemon(session, dataset),
                     label)
        outcome.rows += ours, idle
        outcome.figures += [
            Figure(what, 1e6 * row.detail("daemon_seconds") / (setup.epochs * row.items), " µs")
            for what, row in ((label, ours), (f"{label}, a daemon that does nothing", idle))]
    return outcome


def network(session: Session) -> Outcome:
    """A cold shuffled epoch on the network model, which is like NFS."""
    beyond, outcome = Setup(PHOTOS, "network", memory_share=QUARTER), Outcome([], [])
    for label, setup, contender, target in (
            ("117 KB files that fit", Setup(PHOTOS, "network"), OURS, 0.97),
            ("117 KB files, a quarter in memory", beyond, OURS, 0.97),
            ("the same in an order that cannot be found", replace(beyond, order="unpredictable"),
             OURS, 0.97),
            ("the same under `run`", beyond, OURS_HOOKED, 2),
            ("10 KB files, a quarter in memory", replace(beyond, dataset=THUMBNAILS), OURS, 0.97)):
        ours, loose = epoch(session, setup, contender, label), epoch(session, setup, LOOSE, label)
        outcome.rows += ours, loose
        outcome.figures.append(at_least(target, f"{label}, against loose files",
                                        ours.rate / loose.rate))
    return outcome


def memory_share(session: Session) -> Outcome:
    """Speed against memory: an unseeded shuffle of 100,000 files of 10 KB, hard disk model."""
    # In a first epoch no loose file is read twice, so memory makes no difference to them.
    loose = epoch(session, Setup(THUMBNAILS), LOOSE)
    outcome = Outcome([loose], [])
    for share in SHARES:
        label = f"memory {share:.0%} of the data"
        rows = [epoch(session, Setup(THUMBNAILS, memory_share=share), contender, label)
                for contender in (OURS, SQUASHFUSE_AFTER_CAT)]
        for row in rows:
            row.details["memory_share"] = share
        outcome.rows += rows
        outcome.figures.append(Figure(f"{label}, against loose files", rows[0].rate / loose.rate))
    return outcome


CASES = [shuffle_small, shuffle_large, scratch, distributed, in_order, tensor_pairs, unpredictable,
         network, memory_share, fast_storage, processor_time]
