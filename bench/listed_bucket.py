"""A simulated bucket that only lists, for more keys or odder ones than a real server would take.

    proxy.fault = ListedBucket(keys)
"""

from __future__ import annotations

import bisect
import urllib.parse
from typing import Callable, Iterable

from .proxy import Request, reply


def contents(key: bytes, size: int = 1, more: str = "<StorageClass>STANDARD</StorageClass>") -> str:
    return (f"<Contents><Key>{urllib.parse.quote_plus(key, '/')}</Key>"
            "<LastModified>2024-05-06T07:08:09.000Z</LastModified>"
            f"<ETag>&quot;9e107d9d372bb6826bd81d3542a419d6&quot;</ETag><Size>{size}</Size>{more}"
            "</Contents>")


class ListedBucket:
    """Answers ListObjectsV2 as S3 does. `order` gives the key by which another server sorts."""

    def __init__(self, keys: Iterable[bytes], page_keys: int = 1000,
                 order: Callable[[bytes], bytes] = bytes,
                 describe: Callable[[bytes], str] = contents) -> None:
        self.page_keys, self.order = page_keys, order
        keys = sorted(keys, key=order)
        self.sorted = list(map(order, keys))
        self.entries = [describe(key).encode() for key in keys]

    def __call__(self, request: Request) -> bytes | None:
        fields = {name: values[0].encode("latin-1") for name, values in urllib.parse.parse_qs(
            request.target.partition("?")[2], encoding="latin-1").items()}
        if "list-type" not in fields:
            return None
        prefix = self.order(fields.get("prefix", b""))
        first = int(fields.get("continuation-token", 0)) or max(
            bisect.bisect_left(self.sorted, prefix),
            bisect.bisect_right(self.sorted, self.order(fields.get("start-after", b""))))
        end = bisect.bisect_left(self.sorted, prefix + b"\xff")
        last = min(first + min(int(fields.get("max-keys", 1000)), self.page_keys), end)
        tail = (f"<IsTruncated>true</IsTruncated><NextContinuationToken>{last}"
                "</NextContinuationToken>" if last < end else "<IsTruncated>false</IsTruncated>")
        return reply(200, b"".join([
            b'<?xml version="1.0" encoding="UTF-8"?>\n<ListBucketResult>',
            *self.entries[first:last],
            f"{tail}<EncodingType>url</EncodingType></ListBucketResult>".encode()]))
