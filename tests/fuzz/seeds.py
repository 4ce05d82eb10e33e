"""Writes valid inputs for each fuzzer into FOLDER/TARGET/. Run from the top of the source tree."""

import gzip
import io
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from image_format import DISK_ORDER, FOOTER, Image

FOOTER_HEAD_BYTES = 304
TEXT = b"".join(b"line %d\n" % number for number in range(200))


def indexes():
    """With and without the blocks' checksums, which a mutation cannot keep right."""
    image = Image("tests/data/format1.sqfs")
    last = image.sections[DISK_ORDER]
    for flags in (0, 2):
        image.footer.flags = flags
        yield image.file[-FOOTER:][:FOOTER_HEAD_BYTES] + image.stream[:last.offset + last.size]


def blocks():
    with tempfile.TemporaryDirectory() as folder:
        text, image = Path(folder, "text"), Path(folder, "image")
        text.write_bytes(TEXT)
        for compressor in ("gzip", "lzo", "xz", "lz4", "zstd"):
            subprocess.run(["mksquashfs", text, image, "-noappend", "-comp", compressor],
                           check=True, capture_output=True)
            data = image.read_bytes()
            start = 96 + 10 * (compressor == "lz4")  # its options come first
            end, = struct.unpack_from("<Q", data, 64)
            yield struct.pack("<B3xH", data[20], len(TEXT) - 1) + data[start:end]


def archives():
    for prefix in b"", b"PK\3\4 before":
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(zipfile.ZipInfo("é/a"), TEXT[:40])
            with archive.open(zipfile.ZipInfo("b"), "w", force_zip64=True) as member:
                member.write(b"b")
        yield prefix + stream.getvalue()
    yield gzip.compress(TEXT, mtime=0) * 2
    yield subprocess.check_output(["zstd", "-c"], input=TEXT)


def hints():
    def tell(kind, body=b""):
        return bytes([9, 16 + len(body)]) + struct.pack("<IIQ", 1, kind, 7) + body

    yield tell(1) + tell(2, b"a/two\0link\0a/../rows\0") + tell(3, struct.pack("<I", 5))
    yield (tell(4, struct.pack("<QQHHI", 0, 3, 1, 0, 2)) +
           tell(5, struct.pack("<IIQIIQ", 5, 2**32 - 1, 0, 3, 4096, 8192)))
    yield (tell(6, struct.pack("<QQ", 4, 0)) + bytes([9, 3, 2, 1, 0, 9, 3, 0, 0, 0]) +
           tell(6, struct.pack("<QQ", 2**64 - 1, 200)) + tell(7))


def main(folder):
    seeds = {
        "footer": [seed[:FOOTER_HEAD_BYTES] for seed in indexes()],
        "index": indexes(),
        "block": blocks(),
        "hint": hints(),
        "page": [b"<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>true"
                 b"</IsTruncated><NextContinuationToken>1</NextContinuationToken><Contents>"
                 b"<Key>a+%41&amp;</Key><Size>1</Size><ETag>&quot;e&quot;</ETag><LastModified>"
                 b"2020-01-02T03:04:05Z</LastModified><StorageClass>GLACIER</StorageClass>"
                 b"<RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress>"
                 b"</RestoreStatus></Contents></ListBucketResult>"],
        "archive": archives(),
        "paths": [b'\xef\xbb\xbfa/b.jpg\r\n\n./c d.jpg 3\n"e,f",1\ng\\h\t2\n',
                  "a\nb\n".encode("utf-16")],
        "reply": [b'Content-Range: bytes 0-9/10\0ETag: W/"e"\0Content-Type: text/html',
                  b"<Error><Code>SlowDown</Code><Message>a &lt; b</Message></Error>",
                  b"http://cache:8380/", b"../c?d#e"],
        "trace": [b"=\nopen 10 1 5\nread 10 1 5 0 4096\nread 11 1 3 65536 131072\n",
                  b"stridefs trace 1 0\n"],
        "settings": [b"memory=1.5g,predict=no,uid=5,ro,cache_dir=/tmp,cache_size=10%",
                     b'\xef\xbb\xbf[stridefs]\r\n  Memory = "25%" ; a comment\r\n# another\r\n'],
    }
    for target, inputs in seeds.items():
        Path(folder, target).mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(inputs):
            Path(folder, target, f"seed{number}").write_bytes(content)


if __name__ == "__main__":
    main(sys.argv[1])
