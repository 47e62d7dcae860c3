"""Reads a GGUF header without decoding its values: a vocabulary is stepped over, not built."""

from __future__ import annotations

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..common.refusal import Refusal

DEFAULT_ALIGNMENT = 32
MAX_ALIGNMENT = 1 << 24
MAX_HEADER_BYTES = 128 << 20
MAX_ENTRIES = 1 << 16
MAX_NAME_BYTES = (1 << 16) - 1
MAX_NESTING = 64
MAX_DIMENSIONS = 4
MAX_TENSOR_BYTES = 1 << 44

U32, U64 = struct.Struct("<I"), struct.Struct("<Q")
STRING, ARRAY = 8, 9
EMPTY_ARRAY_BYTES = 12
INTEGER_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 10: 8, 11: 8}
SCALAR_BYTES = {**INTEGER_BYTES, 6: 4, 7: 1, 12: 8}

# ggml type: (values in a block, bytes in a block)
BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34),
    9: (32, 40), 10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210),
    15: (256, 292), 16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18),
    21: (256, 110), 22: (256, 82), 23: (256, 136), 24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8),
    28: (1, 8), 29: (256, 56), 30: (1, 2), 34: (256, 54), 35: (256, 66), 39: (32, 17),
    40: (64, 36), 41: (128, 18),
}  # fmt: skip


class CutShort(Refusal):
    """The bytes end inside the header."""


class Tensor(NamedTuple):
    name: bytes
    description: bytes  # the header's entry, up to the offset
    offset: int
    size: int


@dataclass
class Header:
    version: int
    entries: dict[bytes, bytes]  # each key's entry as it stands in the file
    integers: dict[bytes, int]
    tensors: list[Tensor]
    end: int

    @property
    def alignment(self) -> int:
        return self.integers.get(b"general.alignment", DEFAULT_ALIGNMENT)

    @property
    def shard_count(self) -> int:
        """A whole file may still carry a count, of 0 or 1."""
        return max(1, self.integers.get(b"split.count", 1))


class _Reader:
    def __init__(self, data: bytes | mmap.mmap, name: str) -> None:
        self.data, self.name, self.position = data, name, 0

    def damaged(self, cause: str) -> Refusal:
        return Refusal(f"{self.name} has a damaged header: {cause}. Download it again.")

    def skip(self, size: int) -> None:
        self.position += size
        if self.position > MAX_HEADER_BYTES:
            raise self.damaged(f"it claims an absurd size, {self.position} bytes or more")
        if self.position > len(self.data):
            raise CutShort(f"{self.name} is truncated inside its header. Download it again.")

    def take(self, size: int) -> bytes:
        self.skip(size)
        return self.data[self.position - size : self.position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def count(self, size: int, limit: int, what: str) -> int:
        value = self.number(size)
        if value > limit:
            raise self.damaged(f"it claims an absurd number of {what}, {value}")
        return value

    def label(self) -> bytes:
        return self.take(self.count(8, MAX_NAME_BYTES, "bytes in a name"))

    def skip_values(self, kind: int, count: int, depth: int = 0) -> None:
        if kind in SCALAR_BYTES:
            self.skip(count * SCALAR_BYTES[kind])
        elif kind == STRING:
            # The one hot loop: GLM's vocabulary and merges are half a million strings.
            data, position, unpack = self.data, self.position, U64.unpack_from
            last = min(len(data), MAX_HEADER_BYTES) - 8
            while count and position <= last:
                position += 8 + unpack(data, position)[0]
                count -= 1
            self.skip(position - self.position + 8 * count)
        elif kind == ARRAY:
            if depth > MAX_NESTING or count > MAX_HEADER_BYTES // EMPTY_ARRAY_BYTES:
                raise self.damaged("it claims an absurd number or depth of arrays")
            for _ in range(count):
                self.skip_values(self.number(4), self.number(8), depth + 1)
        else:
            raise self.damaged(f"a value has the unknown type {kind}")

    def tensor(self) -> Tensor:
        start = self.position
        name = self.label()
        shape = [self.number(8) for _ in range(self.count(4, MAX_DIMENSIONS, "dimensions"))]
        kind = self.number(4)
        if kind not in BLOCKS:
            raise Refusal(
                f"{self.name}: tensor {name!r} has the unknown type {kind}. The file is damaged, "
                "or newer than this release of glmserve."
            )
        values, block_bytes = BLOCKS[kind]
        size = math.prod(shape) // values * block_bytes
        if size > MAX_TENSOR_BYTES or math.prod(shape[:1]) % values:
            raise self.damaged(f"tensor {name!r} claims the absurd shape {shape}")
        return Tensor(name, self.data[start : self.position], self.number(8), size)


def refuse_stand_in(start: bytes, name: str) -> None:
    """Recognise what a failed download leaves under the name of a model's file."""
    text = start.lstrip().lower()
    if text.startswith(b"version https://git-lfs"):
        raise Refusal(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    may_be_markup = name.endswith((".jinja", ".txt"))
    if text.startswith((b"<!doctype", b"<html", b"<?xml")) and not may_be_markup:
        raise Refusal(f"{name} is an HTML page, such as a login or error page. Download it again.")


def parse_header(data: bytes | mmap.mmap, name: str) -> Header:
    refuse_stand_in(data[:256], name)
    reader = _Reader(data, name)
    if reader.take(4) != b"GGUF":
        raise Refusal(f"{name} is not a GGUF file: it starts with {data[:8]!r}.")
    version = reader.number(4)
    if version not in (2, 3):
        raise Refusal(f"{name} is GGUF version {version}; only little-endian 2 and 3 can be read.")
    tensor_count = reader.count(8, MAX_ENTRIES, "tensors")
    entries, integers = {}, {}
    for _ in range(reader.count(8, MAX_ENTRIES, "keys")):
        start = reader.position
        key, kind = reader.label(), reader.number(4)
        if key in entries:
            raise reader.damaged(f"it repeats the key {key!r}")
        if kind in INTEGER_BYTES:
            integers[key] = reader.number(INTEGER_BYTES[kind])
        else:
            reader.skip_values(kind, 1)
        entries[key] = data[start : reader.position]
    tensors = [reader.tensor() for _ in range(tensor_count)]
    header = Header(version, entries, integers, tensors, reader.position)
    if not 0 < header.alignment <= MAX_ALIGNMENT:
        raise reader.damaged(f"it claims the absurd alignment {header.alignment}")
    return header


def read_header(path: Path) -> Header:
    if not path.is_file():
        raise Refusal(f"{path.name} is missing from {path.parent}. Download it.")
    if not path.stat().st_size:
        raise CutShort(f"{path.name} is truncated: it is empty. Download it again.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return parse_header(data, path.name)
