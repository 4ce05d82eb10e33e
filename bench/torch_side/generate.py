"""usage: generate KIND COUNT SAMPLE_BYTES FOLDER MANIFEST"""

import io
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

from ..datasets import FEATURE_BYTES, LABEL_BYTES, ROW_SHAPE
from ..manifest import Sample, fingerprint, write_manifest
from .fashion_mnist import read_split

FILES_PER_CLASS = 1000
DIFFERENT_PICTURES = 1000
TEXTURE_SIDE = 2048


def encode(picture: Any, **options: object) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, **options)
    return buffer.getvalue()


def store(folder: Path, name: str, data: bytes) -> Sample:
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(data)
    return Sample(name, len(data), fingerprint(name, data))


def make_texture() -> Any:
    """Noise at several scales, which as a JPEG takes as many bytes as a detailed photograph."""
    generator = numpy.random.default_rng(0)
    total = numpy.full((TEXTURE_SIDE, TEXTURE_SIDE, 3), 128.0, numpy.float32)
    for grain, strength in (1, 0.25), (3, 0.25), (16, 0.3), (128, 0.5):
        side = TEXTURE_SIDE // grain
        noise = Image.fromarray(generator.integers(0, 256, (side, side, 3), numpy.uint8))
        total += strength * (numpy.asarray(noise.resize((TEXTURE_SIDE,) * 2), numpy.float32) - 128)
    return Image.fromarray(total.clip(0, 255).astype(numpy.uint8))


def jpegs(folder: Path, count: int, mean_bytes: int, scattered: bool) -> Iterator[Sample]:
    """Crops of one texture, of half to one and a half times the mean size.

    Encoding is slow, so the pictures recur. A comment of its own makes each file different, and
    its length shifts what follows, so that no blocks are alike either.
    """
    texture, chance = make_texture(), random.Random(0)

    def crop(pixels: float) -> bytes:
        width = int((pixels * chance.uniform(0.75, 1.8)) ** 0.5)
        height = int(pixels / width)
        left, top = chance.randrange(TEXTURE_SIDE - width), chance.randrange(TEXTURE_SIDE - height)
        return encode(texture.crop((left, top, left + width, top + height)),
                      format="JPEG", quality=93, optimize=True)

    mean_pixels = float(mean_bytes)
    for _ in range(3):
        mean_pixels *= mean_bytes / (sum(len(crop(mean_pixels)) for _ in range(40)) / 40)
    kinds = min(count, DIFFERENT_PICTURES)
    pictures = [crop(mean_pixels * (0.5 + step / kinds))
                for step in chance.sample(range(kinds), kinds)]
    for number in chance.sample(range(count), count) if scattered else range(count):
        comment = chance.randbytes(16 + number // kinds)
        start = b"\xff\xd8\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment
        yield store(folder, f"class{number // FILES_PER_CLASS:03}/{number:06}.jpg",
                    start + pictures[number % kinds][2:])


def fashion_pngs(folder: Path, count: int) -> Iterator[Sample]:
    pictures, labels = read_split("train")
    for number in numpy.argsort(labels[:count], kind="stable"):
        yield store(folder, f"{labels[number]}/{number:05}.png",
                    encode(Image.fromarray(pictures[number]), format="PNG"))


def tensor_pairs(folder: Path, count: int) -> Iterator[Sample]:
    """Random bits, so that compression does not turn a large dataset into a small one."""
    import torch

    generator = numpy.random.default_rng(0)
    for number in range(count):
        parts = {"features": generator.bytes(FEATURE_BYTES), "labels": generator.bytes(LABEL_BYTES)}
        for part, data in parts.items():
            (folder / part).mkdir(exist_ok=True)
            torch.save(torch.frombuffer(bytearray(data), dtype=torch.uint8),
                       folder / part / f"{number}.pt")
        yield Sample(str(number), FEATURE_BYTES + LABEL_BYTES,
                     fingerprint(str(fingerprint(str(number), parts["labels"])), parts["features"]))


def fill_rows(array: Any, sparse: bool) -> Iterator[Sample]:
    generator = numpy.random.default_rng(0)
    for number in range(len(array)):
        row = generator.integers(0, 1 << 32, ROW_SHAPE, numpy.uint32)
        if sparse:
            row *= generator.random(ROW_SHAPE) < 0.02
        array[number] = row.view(numpy.float32)
        yield Sample(str(number), row.nbytes, fingerprint(str(number), row.tobytes()))


def array_rows(folder: Path, count: int, kind: str) -> Iterator[Sample]:
    shape, sparse = (count, *ROW_SHAPE), kind.startswith("sparse")
    if kind.endswith("hdf5"):
        import h5py

        with h5py.File(folder / "rows.h5", "w") as file:
            yield from fill_rows(file.create_dataset("rows", shape, "float32"), sparse)
    else:
        from numpy.lib.format import open_memmap

        yield from fill_rows(open_memmap(folder / "rows.npy", "w+", "float32", shape), sparse)


def samples(kind: str, count: int, sample_bytes: int, folder: Path) -> Iterator[Sample]:
    if kind.endswith("jpeg"):
        return jpegs(folder, count, sample_bytes, kind.startswith("scattered"))
    if kind == "fashion-mnist":
        return fashion_pngs(folder, count)
    if kind == "tensor-pairs":
        return tensor_pairs(folder, count)
    return array_rows(folder, count, kind)


if __name__ == "__main__":
    write_manifest(Path(sys.argv[5]),
                   samples(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])))
