"""Running the program under test, and the tools beside it."""

import contextlib
import fcntl
import json
import os
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

SOURCE_DIR = Path(__file__).resolve().parent.parent
BUILD_DIR = Path(os.environ.get("BUILD_DIR", SOURCE_DIR / "build")).resolve()
STRIDEFS = BUILD_DIR / "stridefs"
TOOLS_DIR = Path(os.environ.get("TOOLS_DIR", Path.home() / ".cache/stridefs-tools"))
KIB, MIB = 1 << 10, 1 << 20


def need(condition, what):
    """Skips a test that cannot run here. conftest.py makes that a failure in CI."""
    if not condition:
        pytest.skip(f"needs {what}")


def need_root():
    need(os.geteuid() == 0, "root")


def tool(name):
    path = shutil.which(name)
    need(path, name)
    return path


def stridefs(*arguments, status=0, **options):
    """Runs the program and checks its exit status, unless that is None."""
    options = {"text": True, "errors": "surrogateescape", "timeout": 200, **options}
    if not options["text"]:
        del options["errors"]
    result = subprocess.run([STRIDEFS, *arguments], capture_output=True, **options)
    assert status is None or result.returncode == status, result.stderr
    return result


def pack(source, *options):
    image = Path(f"{source}.sqfs")
    stridefs("pack", *options, source, image)
    return image


def squash(source, image, *options):
    subprocess.run([tool("mksquashfs"), source, image, "-quiet", "-no-progress", "-no-recovery",
                    "-processors", "1", "-mem", "64M", *options], check=True, capture_output=True)
    return image


def stats(folder):
    return json.loads(stridefs("stats", "--json", folder).stdout)


def control(path, command, length=0):
    message = bytearray(struct.pack("=II16360x", command, length))
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.ioctl(fd, 0xc000b901 | len(message) << 16, message)
    finally:
        os.close(fd)
    return message[8:]


def daemon_pid(mount):
    return struct.unpack_from("=I", control(mount, 1))[0]


def used_bytes(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_sanitized():
    """A sanitizer's own memory is outside any budget."""
    return b"san_init" in STRIDEFS.read_bytes()


@contextlib.contextmanager
def served_to_this_job(image, folder, settings):
    with subprocess.Popen([STRIDEFS, "run", *(f"-o{setting}" for setting in settings), image,
                           folder, "--", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as run:
        assert run.stdout.readline()
        yield folder


def mounted(image, folder, *settings, **options):
    """Mounts for the length of a `with`. Settings are strings such as "memory=64M"."""
    serve = served_to_this_job if os.environ.get("WITHOUT_FUSE") else mounted_by_fuse
    return serve(image, folder, settings, **options)


@contextlib.contextmanager
def mounted_by_fuse(image, folder, settings, **options):
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    folder.mkdir(exist_ok=True)
    stridefs("mount", image, folder, *(f"-o{setting}" for setting in settings), **options)
    try:
        yield folder
    finally:
        if stridefs("unmount", folder, status=None).returncode != 0:
            subprocess.run(["fusermount3", "-uz", folder], check=False, timeout=30)
        # Another test's namespace may have a copy of the mount, and so keep the changes locked.
        if any(setting.startswith("changes=") for setting in settings):
            folder.rmdir()
            folder.mkdir()


def python_with(torch):
    """The interpreter that has the "old" PyTorch (the one running the tests) or another."""
    if torch == "old":
        return sys.executable
    variable = f"{torch.upper()}_PYTHON"
    need(os.environ.get(variable), f"{variable}, a Python with the {torch} PyTorch")
    return os.environ[variable]


def infer(image, *traces, hold=0, steps=120):
    """Shows the traces to one shuffle predictor in turn, and gives the counts for each.

    In each, the search waits for `hold` blind opens. A batch size that joined the sieve on its way
    would meet an early seed last, and this lets them all start together.
    """
    text = "".join(f"{line}\n" for trace in traces for line in [f"hold {hold}", *trace, "."])
    result = subprocess.run([BUILD_DIR / "tests/unit/infer", image, str(steps)], input=text,
                            text=True, stdout=subprocess.PIPE, check=True)
    return [SimpleNamespace(**json.loads(line)) for line in result.stdout.splitlines()]
