"""The datasets, as descriptions. torch_side.generate makes them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

FASHION_MNIST_DIR = Path("/usr/share/datasets/fashion-mnist")
ROW_SHAPE = (44, 44, 10)
FEATURE_BYTES, LABEL_BYTES = 3_000_000, 50_000

Kind = Literal["jpeg", "scattered-jpeg", "fashion-mnist", "tensor-pairs",
               "hdf5", "npy", "sparse-hdf5", "sparse-npy"]


@dataclass(frozen=True)
class Dataset:
    kind: Kind
    count: int
    sample_bytes: int  # on average

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.count}x{self.sample_bytes}"


PHOTOS = Dataset("jpeg", 10_000, 117_000)
SCATTERED_PHOTOS = Dataset("scattered-jpeg", 10_000, 117_000)
MANY_PHOTOS = Dataset("jpeg", 40_000, 117_000)
LARGE_PHOTOS = Dataset("jpeg", 10_000, 323_000)
THUMBNAILS = Dataset("jpeg", 100_000, 10_000)
FASHION_MNIST = Dataset("fashion-mnist", 60_000, 500)
TENSOR_PAIRS = Dataset("tensor-pairs", 400, FEATURE_BYTES + LABEL_BYTES)


def rows(kind: Kind) -> Dataset:
    return Dataset(kind, 10_000, 4 * ROW_SHAPE[0] * ROW_SHAPE[1] * ROW_SHAPE[2])
