"""Making archives, and reading what `pack` made with other people's tools and with ours."""

import contextlib
import io
import os
import struct
import subprocess
import tarfile
import zipfile
import zlib

from bench.system import kernel_mount, unmount
from support import mounted, need, need_root, stridefs, tool

READERS = ["kernel", "unsquashfs", "squashfuse", "stridefs"]


@contextlib.contextmanager
def opened(image, reader):
    """Yields a folder that shows the image as `reader` sees it."""
    folder = image.with_name(f"{image.name}.{reader}")
    if reader == "unsquashfs":
        subprocess.run([tool("unsquashfs"), "-q", "-n", "-d", folder, image], check=True)
        yield folder
    elif reader == "kernel":
        need_root()
        with kernel_mount("squashfs", image, folder, "loop,ro"):
            yield folder
    elif reader == "squashfuse":
        need(os.path.exists("/dev/fuse"), "/dev/fuse")
        folder.mkdir()
        subprocess.run([tool("squashfuse_ll"), image, folder], check=True)
        try:
            yield folder
        finally:
            if os.geteuid() == 0:
                unmount(folder)
            else:
                subprocess.run(["fusermount3", "-u", folder], check=True)
    else:
        with mounted(image, folder):
            yield folder


def write_files(root, files):
    """Makes a tree from {path: bytes, or a str for a link's target, or None for a folder}."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir()
        elif isinstance(content, str):
            path.symlink_to(content)
        else:
            path.write_bytes(content)
    return root


def read_files(image):
    """The reverse of write_files(), for an image, which has to verify too."""
    stridefs("verify", image)
    with opened(image, "unsquashfs") as root:
        paths = [root / folder / name for folder, folders, files in os.walk(root)
                 for name in folders + files]
        return {str(path.relative_to(root)):
                os.readlink(path) if path.is_symlink() else
                None if path.is_dir() else path.read_bytes()
                for path in paths if path.is_symlink() or not path.is_dir()
                or not any(path.iterdir())}


def tar_bytes(members, mode="w", **options):
    """Members are (name, content) as for write_files(), or (name, TarInfo type, link name)."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode=mode, **options) as archive:
        for name, content, *link in members:
            info = tarfile.TarInfo(name)
            if link:
                info.type, info.linkname = content, link[0]
            elif content is None:
                info.type, info.mode = tarfile.DIRTYPE, 0o755
            elif isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.size = len(content)
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return output.getvalue()


def zip_bytes(members, system=3, method=zipfile.ZIP_DEFLATED):
    """A name given as bytes is stored as it is, without the flag that says UTF-8."""
    output, raw_names = io.BytesIO(), {}
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in members:
            if isinstance(name, bytes):
                raw_names[name] = chr(ord("Q") + len(raw_names)) * len(name)
            info = zipfile.ZipInfo(raw_names.get(name, name))
            info.create_system, info.compress_type = system, method
            if isinstance(content, str):
                info.external_attr = 0o120777 << 16
            archive.writestr(info, content)
    packed = output.getvalue()
    for name, stand_in in raw_names.items():
        packed = packed.replace(stand_in.encode(), name)
    return packed


def rar4_bytes(members):
    """No free program writes RAR, so these two store their members by hand."""
    def block(kind, flags, body=b""):
        rest = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(rest) & 0xffff) + rest

    files = [block(0x74, 0x8000, struct.pack(
        "<IIBIIBBHI", len(data), len(data), 3, zlib.crc32(data), 0x50210000, 20, 0x30,
        len(name), 0o100644) + name.encode()) + data for name, data in members]
    return b"".join([b"Rar!\x1a\7\0", block(0x73, 0, bytes(6)), *files, block(0x7b, 0x4000)])


def rar5_bytes(members):
    def numbers(*values):
        return b"".join(bytes([n]) if n < 128 else bytes([n & 127 | 128]) + numbers(n >> 7)
                        for n in values)

    def block(body):
        rest = numbers(len(body)) + body
        return struct.pack("<I", zlib.crc32(rest)) + rest

    files = [block(numbers(2, 2, len(data), 4, len(data), 0o100644)
                   + struct.pack("<I", zlib.crc32(data)) + numbers(0, 1, len(name))
                   + name.encode()) + data for name, data in members]
    return b"".join([b"Rar!\x1a\7\1\0", block(numbers(1, 0, 0)), *files, block(numbers(5, 4, 0))])


def refusal(image, *arguments, status=1, **options):
    """Packs what must fail, checks that nothing is left behind, and gives the message."""
    before = sorted(os.listdir(image.parent))
    message = stridefs("pack", *arguments, image, status=status, **options).stderr
    assert sorted(os.listdir(image.parent)) == before
    assert all(line.startswith("stridefs: ") for line in message.splitlines()), message
    return message
