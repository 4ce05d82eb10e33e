"""Talking to a mount. cache/predict/hint_protocol.h describes the messages."""

from __future__ import annotations

import contextlib
import enum
import fcntl
import os
import struct
from typing import Iterator, NamedTuple, Sequence, Tuple

MAX_SPANS = 8
WHOLE_FILE = 2**32 - 1
NO_SAMPLE = 2**64 - 1
EXEMPT_NODES = 8
ASCENT_SAMPLES = 48

Span = Tuple[int, int, int]  # node, length, offset
NO_SPAN = (0, 0, 0)

_VERSION = 1
_CONTROL_HINT, _CONTROL_DRY_RUN, _CONTROL_SKIP_PARENT = 6, 10, 11
_CONTROL = struct.Struct("=II")
_PAYLOAD_BYTES = 16360
_MESSAGE_BYTES = _CONTROL.size + _PAYLOAD_BYTES
CONTROL_IOCTL = 3 << 30 | _MESSAGE_BYTES << 16 | 0xB9 << 8 | 1
_HEADER = struct.Struct("=IIQ")
_BODY_BYTES = _PAYLOAD_BYTES - _HEADER.size
_PLACE = struct.Struct("=QQQ")
_SPAN = struct.Struct("=IIQ")
_SAMPLE = struct.Struct(f"=Q{MAX_SPANS * _SPAN.size}s")
_PATH_MAX = 4096
_EXPLANATION_BYTES = 512


class _Kind(enum.IntEnum):
    STATUS = 1
    RESOLVE = 2
    NAME = 3
    BEGIN = 4
    APPEND = 5
    MARK = 6
    COLLECT = 7
    CONTINUE = 8
    STEPS = 9
    REPEAT = 10
    EXPLAIN = 11


class Owner(enum.IntEnum):
    SENDER = 0
    PARENT = 1


class Status(NamedTuple):
    data_fit: bool
    window_bytes: int
    is_inferred: bool


class Place(NamedTuple):
    node: int  # 0: no such file
    image_offset: int
    size: int


class Mount:
    """Holds no descriptor between exchanges, so that an idle notebook keeps nothing busy."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._fd = -1
        self._message = bytearray(_MESSAGE_BYTES)
        self._typed_root = self._real_root = os.path.join(folder, "")
        self._inner_root = ""

    @classmethod
    def holding(cls, path: str | os.PathLike[str]) -> Mount:
        folder = os.path.realpath(path)
        while not os.path.ismount(folder):
            folder = os.path.dirname(folder)
        mount = cls(folder)
        try:
            mount.status()
        except OSError as error:
            raise ValueError(f"{path} is not on a stridefs mount of this version") from error
        return mount

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Spares the exchanges inside it an open each."""
        if self._fd >= 0:
            yield
            return
        self._fd = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield
        finally:
            fd, self._fd = self._fd, -1
            os.close(fd)

    def _control(self, command: int, payload: bytes = b"") -> bytes:
        request = _CONTROL.pack(command, len(payload)) + payload
        self._message[:len(request)] = request
        with self.connected():
            fcntl.ioctl(self._fd, CONTROL_IOCTL, self._message)
        _, length = _CONTROL.unpack_from(self._message)
        return bytes(self._message[_CONTROL.size:_CONTROL.size + length])

    def _call(self, kind: _Kind, loader: int = 0, body: bytes = b"") -> bytes:
        return self._control(_CONTROL_HINT, _HEADER.pack(_VERSION, kind, loader) + body)

    def allows_dry_runs(self) -> bool:
        try:
            return bool(self._control(_CONTROL_DRY_RUN))
        except PermissionError:
            return False

    def refuse_opens(self, exempt: list[int]) -> int:
        """Holds while we stay connected. Gives the node first refused since the last call, or 0."""
        nodes = struct.pack(f"={EXEMPT_NODES}I", *exempt, *[0] * (EXEMPT_NODES - len(exempt)))
        return int(struct.unpack("=I", self._control(_CONTROL_DRY_RUN, nodes))[0])

    def skip_parent(self) -> None:
        self._control(_CONTROL_SKIP_PARENT)

    def explain(self, line: str) -> None:
        self._call(_Kind.EXPLAIN, 0, line.encode(errors="replace")[:_EXPLANATION_BYTES])

    def status(self) -> Status:
        return Status(*struct.unpack_from("=QQQ", self._call(_Kind.STATUS)))

    def _inside(self, path: str) -> str:
        """The path from the mount's root, or "". The way in is remembered for the next path."""
        if path.startswith(self._typed_root):
            return self._inner_root + path[len(self._typed_root):]
        typed = ""
        for name in path.split("/"):
            typed += name + "/"
            real = os.path.join(os.path.realpath(typed), "")
            if real.startswith(self._real_root):
                inner = real[len(self._real_root):]
                if len(typed) > len(path):
                    return inner[:-1]
                self._typed_root, self._inner_root = typed, inner
                return inner + path[len(typed):]
        return ""

    def holds(self, path: str) -> bool:
        """Whether the path leads on to the mount, which is not asked."""
        return bool(self._inside(os.path.join(os.getcwd(), path)))

    def places(self, paths: Sequence[str]) -> list[Place]:
        """Where the files lie that the program would open by these names."""
        start = os.path.join(os.getcwd(), "")
        names = [os.fsencode(self._inside(path if path[:1] == "/" else start + path))
                 if len(path) < _PATH_MAX // 2 and "\0" not in path else b"" for path in paths]
        longest = max(map(len, names), default=0) + 1
        step = _BODY_BYTES // max(longest, _PLACE.size)
        reply = b"".join(self._call(_Kind.RESOLVE, 0, b"\0".join(names[at:at + step]) + b"\0")
                         for at in range(0, len(names), step))
        return list(map(Place._make, _PLACE.iter_unpack(reply)))

    def files(self, paths: Sequence[str]) -> list[Span]:
        return [(place.node, WHOLE_FILE, 0) if place.node else NO_SPAN
                for place in self.places(paths)]

    def ascends(self, spans: Sequence[Span]) -> bool:
        """Whether ASCENT_SAMPLES run along the disk, so that a small part of the cache serves."""
        spans = [span for span in spans if span != NO_SPAN]
        places = self.places([self.path(node) for node, _, _ in spans])
        offsets = [place.image_offset + span[2] for place, span in zip(places, spans)]
        rising = sum(earlier <= later for earlier, later in zip(offsets, offsets[1:]))
        return rising > ASCENT_SAMPLES * 5 // 6

    def path(self, node: int) -> str:
        return self._real_root + os.fsdecode(self._call(_Kind.NAME, 0, struct.pack("=I", node)))

    def begin(self, loader: int, start: int, end: int, width: int, spread: int,
              follows_disk: bool = False, owner: Owner = Owner.SENDER) -> int:
        """Replaces the loader's order. Gives the number of positions that the mount keeps."""
        body = struct.pack("=QQHBBI", start, end, width, follows_disk, owner, spread)
        reply = self._call(_Kind.BEGIN, loader, body)
        return int(struct.unpack("=Q", reply)[0])

    def withdraw(self, loader: int) -> None:
        self.begin(loader, 0, 0, 1, 0)

    def go_on(self, loader: int) -> None:
        """Lets the order grow past the end that it began with."""
        self._call(_Kind.CONTINUE, loader)

    def repeat(self, loader: int, passes: int) -> None:
        self._call(_Kind.REPEAT, loader, struct.pack("=H", passes))

    def report_steps(self, samples: int, busy_ns: int, waited_ns: int) -> None:
        self._call(_Kind.STEPS, 0, struct.pack("=QQQ", samples, busy_ns, waited_ns))

    def append(self, loader: int, spans: Sequence[Span], width: int) -> bool:
        """False if the mount has dropped the order. With no spans it only asks that."""
        body = b"".join([_SPAN.pack(*span) for span in spans])
        step = _BODY_BYTES - _BODY_BYTES % (width * _SPAN.size)
        try:
            for at in range(0, len(body) or 1, step):
                self._call(_Kind.APPEND, loader, body[at:at + step])
        except FileNotFoundError:
            return False
        return True

    def mark(self, loader: int, index: int, read_calls: int) -> None:
        self._call(_Kind.MARK, loader, struct.pack("=QQ", index, read_calls))

    def collect(self, loader: int) -> Iterator[tuple[int, list[Span]]]:
        """The marked samples that have ended since the last call, and what each read."""
        while True:
            reply = self._call(_Kind.COLLECT, loader)
            for index, packed in _SAMPLE.iter_unpack(reply):
                spans = _SPAN.iter_unpack(packed)
                yield index, [(node, length, offset) for node, length, offset in spans if node]
            if len(reply) + _SAMPLE.size <= _PAYLOAD_BYTES:
                return
