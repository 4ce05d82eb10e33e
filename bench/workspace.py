"""The work folder: datasets and images, made on first use and kept.

Each lies on an ext4 volume of its own, a sparse file that a storage model can be put over.
"""

import hashlib
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from .datasets import FASHION_MNIST_DIR, Dataset
from .manifest import Sample, read_manifest
from .storage import loop_device, new_volume
from .system import STRIDEFS, Failure, kernel_mount, need_tool, python_command, run

IMAGE_NAME = "image"


@dataclass(frozen=True)
class Packer:
    program: str
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return " ".join([self.program, *self.options])

    def command(self, source: Path | str, image: Path, stridefs: Path = STRIDEFS) -> list[object]:
        if self.program == "mksquashfs":
            need_tool("mksquashfs", "Debian's squashfs-tools")
            return ["mksquashfs", source, image, *self.options, "-quiet", "-no-progress"]
        if self.program == "mkfs.erofs":
            need_tool("mkfs.erofs", "Debian's erofs-utils")
            return ["mkfs.erofs", "--quiet", *self.options, image, source]
        if self.program == "shards":
            return [sys.executable, "-B", "-m", "bench.shards", source, image]
        return [stridefs, "pack", *self.options, source, image]


PACK = Packer("stridefs pack")
PACK_SHUFFLED = Packer("stridefs pack", ("--order", "shuffled"))
MKSQUASHFS = Packer("mksquashfs")
MKSQUASHFS_RAW = Packer("mksquashfs", ("-noD", "-noF"))
MKFS_EROFS = Packer("mkfs.erofs")
SHARDS = Packer("shards")  # whose image is a folder


class Workspace:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder = folder
        self.scratch = scratch  # for mount points and whatever else ends with the run

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def kept(self, name: str, make: Callable[[Path], object], stamp: str = "") -> Path:
        """The file or folder `name`, made anew unless it was completed with the same stamp."""
        path = self.folder / name.replace(" ", "_")
        stamp_file = Path(f"{path}.stamp")
        if not (path.exists() and stamp_file.exists() and stamp_file.read_text() == stamp):
            print(f"making {path}", file=sys.stderr)
            stamp_file.unlink(missing_ok=True)
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            make(path)
            run("sync", "--file-system", self.folder)
            stamp_file.write_text(stamp)
        return path

    @cached_property
    def _pack_behaviour(self) -> str:
        """The hash of a probe tree's image: it changes with the packer, not with every build."""
        tree = self.new_folder()
        for size in 300, 10_000, 1_000_000:
            (tree / f"noise{size}").write_bytes(random.Random(size).randbytes(size))
            (tree / f"text{size}").write_text(str(list(range(size // 6))))
        for path in *tree.iterdir(), tree:
            path.chmod(0o755)
            os.utime(path, (0, 0))
        run(*PACK.command(tree, Path(f"{tree}.image")))
        return hashlib.sha256(Path(f"{tree}.image").read_bytes()).hexdigest()

    def stamp(self, packer: Packer | None) -> str:
        return self._pack_behaviour if packer and packer.program == PACK.program else ""

    def manifest(self, dataset: Dataset) -> Path:
        return self.folder / f"{dataset.name}.csv"

    def samples(self, dataset: Dataset) -> list[Sample]:
        self.volume(dataset)
        return read_manifest(self.manifest(dataset))

    def data_bytes(self, dataset: Dataset) -> int:
        return sum(sample.size for sample in self.samples(dataset))

    def _generate(self, dataset: Dataset, volume: Path) -> None:
        if dataset.kind == "fashion-mnist" and not FASHION_MNIST_DIR.exists():
            raise Failure("Fashion-MNIST is missing: install Debian's dataset-fashion-mnist")
        with new_volume(volume, self.new_folder(), dataset.count * dataset.sample_bytes,
                        dataset.count) as folder:
            run(*python_command("generate", dataset.kind, dataset.count, dataset.sample_bytes,
                                folder, self.manifest(dataset)))

    def _pack(self, dataset: Dataset, packer: Packer, volume: Path) -> None:
        room = self.data_bytes(dataset) + 4096 * dataset.count
        with self.opened(dataset) as source, new_volume(volume, self.new_folder(), room) as folder:
            run(*packer.command(source, folder / IMAGE_NAME))

    def volume(self, dataset: Dataset, packer: Packer | None = None) -> Path:
        """Holds the dataset's loose files, or with a packer its image."""
        if not packer:
            return self.kept(f"{dataset.name}.ext4", partial(self._generate, dataset))
        return self.kept(f"{dataset.name}.{packer.name}.ext4", partial(self._pack, dataset, packer),
                         self.stamp(packer))

    @contextmanager
    def opened(self, dataset: Dataset, packer: Packer | None = None) -> Iterator[Path]:
        """The tree or the image, with no storage model in the way."""
        folder = self.new_folder()
        with loop_device(self.volume(dataset, packer), "--read-only") as device, \
                kernel_mount("ext4", device, folder, "ro"):
            yield folder / IMAGE_NAME if packer else folder

    def local_copy(self, dataset: Dataset, packer: Packer | None) -> Path:
        """The tree or the image, on the work folder's own file system."""
        def copy(path: Path) -> None:
            with self.opened(dataset, packer) as source:
                run("cp", "--archive", source, path)

        return self.kept(f"{dataset.name}.{packer.name if packer else 'loose'}", copy,
                         self.stamp(packer))
