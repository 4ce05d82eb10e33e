"""`--shuffle extents`: an order that is random enough to train on, and reads in long runs.

The samples, sorted by their place on disk, are dealt into lanes that each cover one stretch of
the image. A lane takes its extents in random order, and the samples of each in random order.
Every next sample comes from a random lane. So the window is one extent from each lane: it slides,
and it always spans the whole image.
"""

from __future__ import annotations

import hashlib
import os
import sys
from array import array
from collections import Counter
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple, Sequence

from . import Options, warn
from .columns import Paths
from .feed import Feed, Order
from .guess import guess_columns
from .preview import iterates_like
from .source import Notes, Part, Source
from .tables import attributes, named_paths, text_of

if TYPE_CHECKING:
    from .preview import Indices

_EXTENT_BYTES = 16 << 20  # a hard disk spends under a tenth of its time seeking between these
_LEAST_LANES = 16
_RANK_PIECE_BYTES = 64 << 20
_CHUNK = 65536


class Layout(NamedTuple):
    on_disk: Any  # a tensor of the dataset's indices, by their place in the image
    sample_bytes: int
    sorted_by_class: bool


class Shuffled(NamedTuple):
    batches: Iterator[Any]
    indices: Indices
    order: Order


_layouts: Notes[Layout | None] = Notes()


def _to_array(tensor: Any) -> Indices:
    indices = array("q")
    for chunk in tensor.split(_CHUNK):
        indices.extend(chunk.tolist())
    return indices


def _paths_of(source: Source, part: Part) -> Paths | None:
    """Guessed afresh, since what a rank has seen so far must not decide the layout."""
    columns = guess_columns(source.mount, source.parts[part], part.tables, part.length)
    return next((column for column in columns if isinstance(column, Paths)), None)


def _array_file(source: Source, part: Part) -> tuple[int, int] | None:
    """The offset in the image and the size of the largest file that could hold the part's rows."""
    dataset = source.parts[part]
    rows = guess_columns(source.mount, dataset, part.tables, part.length)
    paths = named_paths(dataset) + [source.mount.path(column.node) for column in rows
                                    if not isinstance(column, Paths)]
    place = max(source.mount.places(paths), key=lambda place: place.size, default=None)
    return (place.image_offset, place.size) if place and place.size >= part.length else None


def _class_of(source: Source, paths: dict[Part, Paths | None], index: int) -> str:
    part, inner = source.locate(index)
    known, column = attributes(source.parts[part]), paths[part]
    name = next((name for name in ("targets", "labels") if name in known and name in part.tables),
                None)
    if name:
        return text_of(part.tables[name](inner))
    return os.path.dirname(column.paths(part.tables, [inner])[0]) if column else ""


def _is_sorted_by_class(source: Source, paths: dict[Part, Paths | None], on_disk: Any) -> bool:
    """Whether neighbours on disk share a class far more often than chance has it."""
    pairs = [[_class_of(source, paths, index) for index in on_disk[at:at + 2].tolist()]
             for at in range(0, len(on_disk) - 1, len(on_disk) // 256 + 1)]
    counts = Counter(first for first, _ in pairs)
    chance = sum((count / len(pairs)) ** 2 for count in counts.values())
    return sum(first == second for first, second in pairs) > len(pairs) * (1 + chance) / 2


def _survey(source: Source) -> Layout | None:
    torch: Any = sys.modules["torch"]
    paths = {part: _paths_of(source, part) for part in source.parts}
    files = {part: _array_file(source, part) for part in source.parts if not paths[part]}
    if not any(paths.values()) and not any(files.values()):
        return None
    offsets, total_bytes = torch.zeros(source.length, dtype=torch.int64, device="cpu"), 0
    for start in range(0, source.length, _CHUNK):
        chunk = range(start, min(start + _CHUNK, source.length))
        for part, (places, inner) in source.by_part(chunk).items():
            column, (base, size) = paths[part], files.get(part) or (0, 0)
            if column:
                found = source.mount.places(column.paths(part.tables, inner))
                values = [place.image_offset for place in found]
                total_bytes += sum(place.size for place in found)
            else:
                values = [base + index * size // part.length for index in inner]
                total_bytes += len(inner) * size // part.length
            offsets[start:][places] = offsets.new_tensor(values)
    on_disk = torch.sort(offsets, stable=True).indices
    return Layout(on_disk, max(total_bytes // source.length, 1),
                  _is_sorted_by_class(source, paths, on_disk))


class _Dice:
    """Random numbers of our own, so that the script's generators are left alone."""

    def __init__(self, *seed: Any) -> None:
        self._torch: Any = sys.modules["torch"]
        digest = hashlib.sha256(repr(seed).encode()).digest()
        self._generator = self._torch.Generator().manual_seed(int.from_bytes(digest[:7], "little"))

    def permutation(self, count: int) -> Any:
        return self._torch.randperm(count, generator=self._generator, device="cpu")

    def below(self, bound: int) -> int:
        return int(self._torch.randint(bound, (), generator=self._generator, device="cpu"))


def _share_of_rank(layout: Layout, sampler: Any, dice: _Dice) -> Any:
    """One piece of each stripe of the disk. Ranks agree on it even if their windows differ."""
    torch: Any = sys.modules["torch"]
    ranks, count = sampler.num_replicas, sampler.num_samples
    turned = layout.on_disk.roll(dice.below(len(layout.on_disk)))
    padded = turned.repeat(-(-ranks * count // len(turned)))[:ranks * count]
    stripes = max(count * layout.sample_bytes // _RANK_PIECE_BYTES, _LEAST_LANES)
    pieces = []
    for stripe in range(stripes):
        start, end = count * stripe // stripes, count * (stripe + 1) // stripes
        first = ranks * start + int(dice.permutation(ranks)[sampler.rank]) * (end - start)
        pieces.append(padded[first:first + end - start])
    return torch.cat(pieces)


def _shuffle(samples: Any, window: int, lane_count: int, dice: _Dice) -> tuple[Any, Any]:
    """Gives the order of reading, and the same samples extent by extent, as each is needed."""
    torch: Any = sys.modules["torch"]
    extent_length = max(window // lane_count, 1)
    turns = dice.permutation(len(samples)).tensor_split(lane_count)
    shuffled, extents = torch.empty_like(samples), []
    for lane, lane_turns in zip(samples.tensor_split(lane_count), turns):
        lane_turns, taken = lane_turns.sort().values, 0
        # The first extent is a short one, so that the lanes do not all move on at once.
        cut = 1 + dice.below(extent_length)
        head, *others = lane.tensor_split(list(range(cut, len(lane), extent_length)))
        for extent in [head, *(others[at] for at in dice.permutation(len(others)).tolist())]:
            shuffled[lane_turns[taken:taken + len(extent)]] = extent[dice.permutation(len(extent))]
            extents.append((int(lane_turns[taken]), extent))
            taken += len(extent)
    extents.sort(key=lambda item: item[0])
    return shuffled, torch.cat([extent for _, extent in extents])


def _batches(indices: Sequence[int], batching: Any) -> Iterator[Any]:
    return iter(indices if batching is None else sys.modules["torch.utils.data"].BatchSampler(
        indices, batching.batch_size, batching.drop_last))


def _is_plain_shuffle(sampler: Any, length: int) -> bool:
    if iterates_like(sampler, "RandomSampler"):
        return not sampler.replacement and len(sampler) == len(sampler.data_source) == length
    return bool(iterates_like(sampler, "DistributedSampler") and sampler.shuffle
                and len(sampler.dataset) == length)


def reshuffle(loader: Any, feeds: list[Feed]) -> Shuffled | None:
    """An epoch to take the place of the loader's, if that is a plain or distributed shuffle."""
    batching, sampler = None, loader._index_sampler
    if iterates_like(sampler, "BatchSampler"):
        batching, sampler = sampler, sampler.sampler
    if iterates_like(sampler, "SequentialSampler") or not getattr(sampler, "shuffle", True):
        return None
    if not _is_plain_shuffle(sampler, len(loader._dataset)):
        warn(f"--shuffle extents leaves the order of this {type(sampler).__name__} as it is: "
             "it replaces only shuffle=True and DistributedSampler")
        return None
    for feed in feeds:
        with feed.mount.connected():
            layout = _layouts.get(loader._dataset, (feed.mount.folder, feed.source.length),
                                  lambda: _survey(feed.source))
        if layout:
            break
    else:
        warn("--shuffle extents leaves a loader's order as it is: its dataset has no list of "
             "paths, and names no array file, on the mount")
        return None

    window_bytes = Options.window_bytes or feed.mount.status().window_bytes
    if iterates_like(sampler, "RandomSampler"):
        # It runs to its end, so the script's generators advance just as they would without us.
        dice, samples = _Dice(list(sampler)[:64]), layout.on_disk
    else:
        samples = _share_of_rank(layout, sampler, _Dice(sampler.seed, sampler.epoch))
        dice = _Dice(sampler.seed, sampler.epoch, sampler.rank)
        window_bytes //= int(os.environ.get("LOCAL_WORLD_SIZE", min(sampler.num_replicas, 8)))

    window = max(window_bytes // layout.sample_bytes, _LEAST_LANES)
    if window >= len(samples):
        indices = _to_array(samples[dice.permutation(len(samples))])
        return Shuffled(_batches(indices, batching), indices, Order(indices))
    lanes = min(max(window_bytes // _EXTENT_BYTES, _LEAST_LANES), window)
    if layout.sorted_by_class:
        warn(f"the image is sorted by class, so with --shuffle extents a batch draws on at most "
             f"{lanes} stretches of it, each of few classes; repack with --order shuffled")
    shuffled, by_extent = _shuffle(samples, window, lanes, dice)
    indices = _to_array(shuffled)
    order = Order(_to_array(by_extent), slack=2 * window, follows_disk=True)
    return Shuffled(_batches(indices, batching), indices, order)
