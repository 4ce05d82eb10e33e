"""An HTTP/1.1 proxy on loopback that delays requests, counts them and injects faults.

Bodies pass through a pipe with splice(2), so they cost the proxy little CPU. Requests reach the
server unchanged, and so with their signatures intact.

    with Proxy(server.port, delay_s=0.03) as proxy:
        read_from(proxy.url)
        print(len(proxy.requests), proxy.body_bytes)
"""

from __future__ import annotations

import contextlib
import enum
import fcntl
import os
import socket
import struct
import threading
import time
from dataclasses import dataclass
from typing import Callable, Iterator

PIPE_BYTES = 1 << 20
_move: Callable[[int, int, int], int] = getattr(os, "splice")  # unknown to older type checkers


class Fault(enum.Enum):
    UNAVAILABLE = enum.auto()  # 503 SlowDown
    RESET = enum.auto()  # before any reply
    STALL = enum.auto()  # no reply, for as long as the client waits
    CUT_BODY = enum.auto()  # half the body, then the connection closes
    STALL_BODY = enum.auto()  # half the body, then silence
    IGNORE_RANGE = enum.auto()  # as a server that knows no ranges
    DAMAGE_UPLOAD = enum.auto()  # the first byte of the request's body changes


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]  # by lower-case name
    connection: int  # a serial number
    body_bytes: int = 0  # of the reply


def reply(status: int, body: bytes = b"", **headers: str) -> bytes:
    """A whole response, for a fault hook to return. Write a header's hyphens as underscores."""
    lines = [f"HTTP/1.1 {status} Status", f"Content-Length: {len(body)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


def _read_until(source: socket.socket, end: bytes) -> bytes:
    """Takes nothing from the socket beyond `end`, which leaves the body for splice."""
    data = b""
    while not data.endswith(end):
        ahead = source.recv(16384, socket.MSG_PEEK)
        if not ahead:
            raise ConnectionError("closed")
        before, found, _ = (data + ahead).partition(end)
        data += source.recv(len(before + found) - len(data))
    return data


def _parse(head: bytes) -> tuple[list[str], dict[str, str]]:
    first, *lines = head.decode("latin-1").rstrip().split("\r\n")
    fields = (line.partition(":") for line in lines)
    return first.split(" "), {name.lower(): value.strip() for name, _, value in fields}


class _Connection:
    """One client, with its own connection to the server."""

    def __init__(self, proxy: Proxy, client: socket.socket, server: socket.socket) -> None:
        self.proxy, self.client, self.server = proxy, client, server
        self.pipe = os.pipe()
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(self.pipe[1], fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def serve(self, number: int) -> None:
        try:
            while self._exchange(number):
                pass
        finally:
            for end in self.pipe:
                os.close(end)

    def _splice(self, source: socket.socket, sink: socket.socket, count: int,
                request: Request | None) -> None:
        while count > 0:
            held = _move(source.fileno(), self.pipe[1], min(count, PIPE_BYTES))
            if held == 0:
                raise ConnectionError("closed")
            count -= held
            if request:
                request.body_bytes += held
            while held > 0:
                held -= _move(self.pipe[0], sink.fileno(), held)

    def _pass_body(self, source: socket.socket, sink: socket.socket, headers: dict[str, str],
                   request: Request | None = None) -> None:
        if headers.get("transfer-encoding") != "chunked":
            self._splice(source, sink, int(headers.get("content-length", 0)), request)
            return
        while True:
            sink.sendall(line := _read_until(source, b"\r\n"))
            size = int(line.split(b";")[0], 16)
            self._splice(source, sink, size, request)
            while line != b"\r\n":
                sink.sendall(line := _read_until(source, b"\r\n"))
            if size == 0:
                return

    def _discard(self, count: int) -> None:
        while count > 0 and (data := self.client.recv(min(count, PIPE_BYTES))):
            count -= len(data)

    def _exchange(self, number: int) -> bool:
        """Serves one request, and says whether the connection lives on."""
        head = _read_until(self.client, b"\r\n\r\n")
        (method, target, _), headers = _parse(head)
        request = Request(method, target, headers, number)
        self.proxy.requests.append(request)
        fault = self.proxy.fault(request)
        time.sleep(self.proxy.delay_s)
        if "expect" in headers:
            self.client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")

        if fault is Fault.UNAVAILABLE:
            fault = reply(503, b"<Error><Code>SlowDown</Code></Error>")
        if isinstance(fault, bytes):
            self._discard(int(headers.get("content-length", 0)))
            self.client.sendall(fault)
            return True
        if fault is Fault.RESET:
            self.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return False
        if fault is Fault.STALL:
            self._discard(1 << 62)
            return False
        if fault is Fault.IGNORE_RANGE:
            head = head.replace(b"\r\nRange:", b"\r\nX-Ignored:")
        self.server.sendall(head)
        if fault is Fault.DAMAGE_UPLOAD and (length := int(headers.get("content-length", 0))):
            self.server.sendall(bytes([self.client.recv(1)[0] ^ 1]))
            self._splice(self.client, self.server, length - 1, None)
        else:
            self._pass_body(self.client, self.server, headers)
        return self._pass_reply(request, fault)

    def _pass_reply(self, request: Request, fault: Fault | None) -> bool:
        status = 100
        while status == 100:
            head = _read_until(self.server, b"\r\n\r\n")
            first, headers = _parse(head)
            status = int(first[1])
        self.client.sendall(head)
        if fault in (Fault.CUT_BODY, Fault.STALL_BODY):
            half = int(headers.get("content-length", 0)) // 2
            self._splice(self.server, self.client, half, request)
            self._discard(1 << 62 if fault is Fault.STALL_BODY else 0)
            return False
        if request.method != "HEAD" and status not in (204, 304):
            self._pass_body(self.server, self.client, headers, request)
        return headers.get("connection") != "close"


class Proxy:
    """Serves from threads of this process. `delay_s` and `fault` may be changed at any time.

    With 0 for `server_port` there is no server, and `fault` has to give every reply.
    """

    def __init__(self, server_port: int, delay_s: float = 0.0) -> None:
        self.server_port = server_port
        self.delay_s = delay_s
        # Gives a fault, or a whole response to send in the server's place, or None.
        self.fault: Callable[[Request], Fault | bytes | None] = lambda request: None
        self.requests: list[Request] = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self._sockets: set[socket.socket] = set()
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def body_bytes(self) -> int:
        """Sent to clients in reply to `requests`. Clear that list to start counting afresh."""
        return sum(request.body_bytes for request in self.requests)

    def __enter__(self) -> Proxy:
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exception: object) -> None:
        for end in [self._listener, *self._sockets.copy()]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            for number in range(1 << 62):
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client, number), daemon=True).start()

    @contextlib.contextmanager
    def _owned(self, end: socket.socket) -> Iterator[socket.socket]:
        self._sockets.add(end)
        with end:
            try:
                yield end
            finally:
                self._sockets.discard(end)

    def _serve(self, client: socket.socket, number: int) -> None:
        with contextlib.suppress(OSError), self._owned(client):
            with self._owned(socket.create_connection(("127.0.0.1", self.server_port))
                             if self.server_port else socket.socket()) as server:
                _Connection(self, client, server).serve(number)
