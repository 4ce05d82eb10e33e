"""A second reader of images, written from docs/format.md, which can also forge an index."""

import ctypes
import stat
import zlib
from pathlib import Path

PAGE, PAYLOAD, FOOTER = 16384, 16376, 4096
NODES, NAMES, BLOCKS, DISK_ORDER, SOURCE_ORDER = 1, 2, 3, 4, 5
RAW, ZLIB, ZSTD, HOLE = 0, 1, 6, 255

FOOTER_FIELDS = dict(identity=16, superblock=96, tables_checksum=8, pages_offset=8, page_count=8,
                     data_end=8, file_count=8, folder_count=8, file_bytes=8, file_page_count=8,
                     flags=4, block_halvings=4, sections=768, zeros=3124, checksum=8, version=4,
                     magic=8)
SECTION_FIELDS = dict(type=4, zero=4, offset=8, size=8)
NODE_FIELDS = dict(size=8, first=8, name_offset=5, name_bytes=1, mode=2, mtime=4, parent=4,
                   inode=4, links=4)
BLOCK_FIELDS = dict(offset=8, checksum=8, stored_bytes=4, skip_bytes=3, codec=1)

xxhash, zstd = ctypes.CDLL("libxxhash.so.0"), ctypes.CDLL("libzstd.so.1")
xxhash.XXH3_64bits_withSeed.restype = ctypes.c_uint64


def xxh3(data, seed=0):
    return xxhash.XXH3_64bits_withSeed(bytes(data), ctypes.c_size_t(len(data)),
                                       ctypes.c_uint64(seed % 2**64))


def unpack_zstd(data):
    out = ctypes.create_string_buffer(1 << 20)
    length = zstd.ZSTD_decompress(out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)))
    return ctypes.string_at(out, length)


class Record:
    """Little-endian fields in a buffer, to read and to assign."""

    def __init__(self, buffer, start, fields):
        places = {}
        for name, size in fields.items():
            places[name] = slice(start, start + size)
            start += size
        vars(self).update(buffer=buffer, places=places)

    def __getattr__(self, name):
        return int.from_bytes(self.buffer[self.places[name]], "little")

    def __setattr__(self, name, value):
        place = self.places[name]
        self.buffer[place] = value.to_bytes(place.stop - place.start, "little")


class Image:
    def __init__(self, path, index=None):
        self.path = Path(index or path)
        self.data = Path(path).read_bytes()
        self.file = bytearray(self.path.read_bytes())
        self.footer = Record(self.file, len(self.file) - FOOTER, FOOTER_FIELDS)
        assert self.file.endswith(b"\1\0\0\0stridefs")
        assert self.footer.checksum == xxh3(self.file[-FOOTER:-20])
        assert self.file[self.footer.places["superblock"]] == self.data[:96]
        self.step = 65536 >> self.footer.block_halvings
        self.stream = bytearray()
        for number, start in enumerate(self.page_starts()):
            self.stream += self.file[start:start + PAYLOAD]
            assert self.file[start + PAYLOAD:start + PAGE] == self.page_checksum(number)
        self.slots = [Record(self.file, self.footer.places["sections"].start + 24 * slot,
                             SECTION_FIELDS) for slot in range(32)]
        self.sections = {slot.type: slot for slot in self.slots}
        self.paths = dict(self.walk(0, b""))

    def page_starts(self):
        return range(self.footer.pages_offset, len(self.file) - FOOTER, PAGE)

    def page_checksum(self, number):
        payload = self.stream[number * PAYLOAD:(number + 1) * PAYLOAD]
        return xxh3(payload, self.footer.identity + number).to_bytes(8, "little")

    def node(self, number):
        return Record(self.stream, self.sections[NODES].offset + 40 * number, NODE_FIELDS)

    def __getitem__(self, path):
        return self.node(self.paths[path])

    def text_place(self, offset, size):
        start = self.sections[NAMES].offset + offset
        return slice(start, start + size)

    def name(self, node):
        return bytes(self.stream[self.text_place(node.name_offset, node.name_bytes)])

    def rename(self, path, name):
        """The new name may not be longer than the old."""
        node = self[path]
        node.name_bytes = len(name)
        self.stream[self.text_place(node.name_offset, len(name))] = name

    def walk(self, folder, prefix):
        first = self.node(folder).first
        for number in range(first, first + self.node(folder).size):
            path = prefix + self.name(self.node(number))
            yield path, number
            if stat.S_ISDIR(self.node(number).mode):
                yield from self.walk(number, path + b"/")

    def files(self):
        return [path for path in self.paths if stat.S_ISREG(self[path].mode)]

    def disk_order(self):
        section = self.sections[DISK_ORDER]
        return [Record(self.stream, start, {"node": 4})
                for start in range(section.offset, section.offset + section.size, 4)]

    def blocks(self, node):
        return [Record(self.stream, self.sections[BLOCKS].offset + 24 * (node.first + k),
                       BLOCK_FIELDS) for k in range(-(-node.size // self.step))]

    def read(self, path):
        node, content = self[path], b""
        if stat.S_ISLNK(node.mode):
            return bytes(self.stream[self.text_place(node.first, node.size)])
        for block in self.blocks(node):
            length = min(self.step, node.size - len(content))
            stored = self.data[block.offset:block.offset + block.stored_bytes]
            assert block.codec == HOLE or block.checksum == xxh3(stored)
            unpack = {RAW: bytes, ZLIB: zlib.decompress, ZSTD: unpack_zstd,
                      HOLE: lambda _: bytes(length)}[block.codec]
            content += unpack(stored)[block.skip_bytes:block.skip_bytes + length]
        return content

    def files_at(self, offsets):
        """The files that have stored bytes at any of these offsets of the image."""
        def spans(path):
            return [(block.offset, block.stored_bytes) for block in self.blocks(self[path])]
        return {path for path in self.files() for start, size in spans(path)
                if any(start <= offset < start + size for offset in offsets)}

    def save(self):
        """Writes the changed records back, under valid checksums."""
        for number, start in enumerate(self.page_starts()):
            payload = self.stream[number * PAYLOAD:(number + 1) * PAYLOAD]
            self.file[start:start + PAGE] = payload + self.page_checksum(number)
        self.footer.checksum = xxh3(self.file[-FOOTER:-20])
        self.path.write_bytes(self.file)


def flip(path, *offsets, bits=0x10):
    with open(path, "r+b") as file:
        for offset in offsets:
            file.seek(offset)
            byte = file.read(1)[0]
            file.seek(offset)
            file.write(bytes([byte ^ bits]))
