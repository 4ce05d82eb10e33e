"""The file systems that are compared. Each turns stored data into a folder of files."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .cgroup import Cgroup
from .s3_server import S3Server
from .storage import READAHEAD_KIB, loop_device, queue_settings
from .system import BUILD_DIR, kernel_mount, need_tool, run, unmount
from .workspace import MKFS_EROFS, MKSQUASHFS_RAW, PACK, SHARDS, Packer


@dataclass(frozen=True)
class Site:
    """Where a contender is to work."""

    source: str  # a path, or in the object store BUCKET/KEY
    folder: Path
    cgroup: Cgroup
    stridefs: Path  # the build that is being measured
    budget_bytes: int | None = None
    s3_environment: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def daemon(self, *command: object, **environment: str) -> Iterator[Path]:
        """Runs a command that mounts on `folder` and leaves a daemon behind."""
        settings = map("=".join, (self.s3_environment | environment).items())
        run(*self.cgroup.wrap("env", *settings, *command))
        try:
            yield self.folder
        finally:
            unmount(self.folder)


@dataclass(frozen=True)
class Contender:
    """By itself, the loose files."""

    label: str
    packer: Packer | None = None
    sampled: bool = True  # where storage is slow, its rate is steady and a few seconds show it
    is_checked: bool = True

    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        yield Path(site.source)


@dataclass(frozen=True)
class KernelImage(Contender):
    kind: str = "squashfs"

    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        with loop_device(Path(site.source), "--read-only") as device, \
                queue_settings(device, read_ahead_kb=READAHEAD_KIB), \
                kernel_mount(self.kind, device, site.folder, "ro"):
            yield site.folder


@dataclass(frozen=True)
class Squashfuse(Contender):
    cat: bool = False

    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        need_tool("squashfuse_ll", "Debian's squashfuse")
        with ExitStack() as stack:
            if site.s3_environment:
                prefix, _, name = site.source.rpartition("/")
                below = replace(site, source=prefix, folder=Path(f"{site.folder}.s3fs"))
                below.folder.mkdir()
                image = stack.enter_context(S3FS.mount(below)) / name
            else:
                image = Path(site.source)
            stack.enter_context(site.daemon("squashfuse_ll", image, site.folder))
            if self.cat:
                cat = stack.enter_context(subprocess.Popen(site.cgroup.wrap("cat", image),
                                                           stdout=subprocess.DEVNULL))
                if self.sampled:  # the rate is steady only afterwards
                    cat.wait()
            yield site.folder


class S3fs(Contender):
    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        need_tool("s3fs", "Debian's s3fs")
        s3 = site.s3_environment
        options = f"ro,use_path_request_style,url={s3['AWS_ENDPOINT_URL']}"
        with site.daemon("s3fs", site.source.replace("/", ":/", 1), site.folder, "-o", options,
                         AWSACCESSKEYID=s3["AWS_ACCESS_KEY_ID"],
                         AWSSECRETACCESSKEY=s3["AWS_SECRET_ACCESS_KEY"]):
            yield site.folder


class Rclone(Contender):
    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        need_tool("rclone", "conda-forge's rclone, and put it on PATH")
        s3 = site.s3_environment
        # Without --use-server-modtime, each stat costs a request.
        with site.daemon("rclone", "mount", f":s3:{site.source}", site.folder, "--daemon",
                         "--read-only", "--use-server-modtime", "--config=/dev/null",
                         RCLONE_S3_PROVIDER="SeaweedFS", RCLONE_S3_ENDPOINT=s3["AWS_ENDPOINT_URL"],
                         RCLONE_S3_ACCESS_KEY_ID=s3["AWS_ACCESS_KEY_ID"], AWS_CA_BUNDLE="",
                         RCLONE_S3_SECRET_ACCESS_KEY=s3["AWS_SECRET_ACCESS_KEY"]):
            yield site.folder


class Shards(Contender):
    """Gives a file with the shards' paths or URLs, one a line."""

    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        if site.s3_environment:
            server = S3Server(int(site.s3_environment["AWS_ENDPOINT_URL"].rpartition(":")[2]))
            bucket, _, prefix = site.source.partition("/")
            listing = server.request("GET", f"/{bucket}", query=f"prefix={quote(prefix, '')}")
            shards = map(server.presign, re.findall("<Key>(.*?)</Key>", listing.decode()))
        else:
            shards = map(str, sorted(Path(site.source).iterdir()))
        (site.folder / "shards").write_text("\n".join(shards))
        yield site.folder / "shards"


@dataclass(frozen=True)
class IdleDaemon(Contender):
    """What FUSE itself costs. Every file is the same one, so its bytes are not checked."""

    label: str = "a daemon that does nothing"
    sampled: bool = False
    is_checked: bool = False
    mode: str = "cached"
    files: int = 0

    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        sample = Path(site.source)
        if sample.is_dir():
            sample = sorted(sorted(min(sample.iterdir()).iterdir())[:101], key=os.path.getsize)[50]
        with site.daemon(BUILD_DIR / "idle-fs", self.mode, sample, self.files, site.folder):
            yield site.folder


@dataclass(frozen=True)
class Stridefs(Contender):
    label: str = "stridefs"
    packer: Packer | None = PACK
    sampled: bool = False
    settings: tuple[str, ...] = ()
    run_options: tuple[str, ...] | None = None  # given if the loader is under `stridefs run`
    mounted_by_run: bool = False

    def location(self, site: Site) -> str:
        url = f"s3://{site.source}{'' if self.packer else '/'}"
        return url if site.s3_environment else site.source

    def options(self, site: Site) -> list[str]:
        settings = [*self.settings, *([f"memory={site.budget_bytes}"] if site.budget_bytes else [])]
        return [f"-o{setting}" for setting in settings]

    @contextmanager
    def mount(self, site: Site) -> Iterator[Path]:
        with nullcontext() if self.mounted_by_run else site.daemon(
                site.stridefs, "mount", self.location(site), site.folder, *self.options(site),
                XDG_CONFIG_HOME="/nonexistent"):
            yield site.folder

    def launcher(self, site: Site) -> list[object]:
        """PyTorch is imported outside the cgroup, as it is for everyone."""
        command = ["env", *map("=".join, site.s3_environment.items()),
                   "XDG_CONFIG_HOME=/nonexistent", site.stridefs, "run", *(self.run_options or ()),
                   self.location(site), site.folder, *self.options(site) * self.mounted_by_run,
                   "--"]
        outside = replace(site.cgroup, folder=site.cgroup.folder.parent)
        return [*site.cgroup.wrap(*command), *outside.wrap()] if self.mounted_by_run else command


def stats(site: Site) -> dict[str, Any]:
    """What `stridefs stats` says, with the time of asking."""
    return {**json.loads(run(site.stridefs, "stats", "--json", site.folder)),
            "time": time.monotonic()}


LOOSE = Contender("loose files on ext4")
KERNEL_SQUASHFS = KernelImage("kernel SquashFS", MKSQUASHFS_RAW)
KERNEL_EROFS = KernelImage("kernel EROFS", MKFS_EROFS, kind="erofs")
SQUASHFUSE = Squashfuse("squashfuse_ll", MKSQUASHFS_RAW)
SQUASHFUSE_WITH_CAT = Squashfuse("squashfuse_ll with `cat IMAGE`", MKSQUASHFS_RAW, False, cat=True)
SQUASHFUSE_AFTER_CAT = Squashfuse("squashfuse_ll after `cat IMAGE`", MKSQUASHFS_RAW, cat=True)
SQUASHFUSE_OVER_S3FS = Squashfuse("squashfuse_ll over s3fs", MKSQUASHFS_RAW, sampled=False)
S3FS = S3fs("s3fs")
RCLONE = Rclone("rclone mount")
WEBDATASET = Shards("WebDataset", SHARDS, sampled=False)
OURS = Stridefs()
OURS_HOOKED = Stridefs("stridefs run", run_options=())
