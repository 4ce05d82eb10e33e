"""Zalando Research's Fashion-MNIST, from Debian's package."""

import gzip
from typing import Any

import numpy

from ..datasets import FASHION_MNIST_DIR


def read_split(split: str) -> tuple[Any, Any]:
    """The pictures and the labels of "train" or "t10k"."""
    def body(name: str, header_bytes: int) -> Any:
        data = gzip.decompress((FASHION_MNIST_DIR / f"{split}-{name}-ubyte.gz").read_bytes())
        return numpy.frombuffer(data, numpy.uint8, offset=header_bytes).copy()

    return body("images-idx3", 16).reshape(-1, 28, 28), body("labels-idx1", 8)
