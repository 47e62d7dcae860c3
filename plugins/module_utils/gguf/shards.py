"""Decides whether files make one model, and where each of their bytes goes in the whole."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..common.refusal import Refusal
from .header import DEFAULT_ALIGNMENT, U32, U64, Header, read_header

SHARD_NAME = re.compile(r"(?P<stem>.+)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.\w+)")
SPLIT_KEYS = (b"split.no", b"split.count", b"split.tensors.count")


def padded(size: int, alignment: int) -> int:
    return size + -size % alignment


class Run(NamedTuple):
    """Bytes that move as one piece from a shard to the whole file."""

    source: int
    target: int
    size: int


@dataclass
class Shard:
    path: Path
    header: Header
    size: int

    @classmethod
    def read(cls, path: Path) -> Shard:
        return cls(path, read_header(path), path.stat().st_size)

    def misfit(self, alignment: int, whole: bool = False) -> str | None:
        """Why this file cannot have been written with `alignment`, if it cannot."""
        if not self.header.tensors:
            return None
        offset = 0
        for tensor in self.header.tensors:
            if tensor.offset != offset:
                return f"is damaged: tensor {tensor.name!r} is at {tensor.offset}, not {offset}"
            offset += padded(tensor.size, alignment)
        expected = padded(self.header.end, alignment) + offset
        # In a shard, only the exact size tells the possible alignments apart.
        optional_padding = -tensor.size % alignment if whole else 0
        if expected - optional_padding <= self.size <= expected:
            return None
        fault = "truncated" if self.size < expected else "too long"
        return f"is {fault}: it has {self.size} bytes and its header describes {expected}"

    def runs(self, shard_alignment: int, alignment: int, target: int) -> list[Run]:
        """The copies that put this shard's tensors at `target`, aligned to `alignment`."""
        data = padded(self.header.end, shard_alignment)
        if shard_alignment == alignment and self.header.tensors:
            return [Run(data, target, self.size - data)]
        runs = []
        for tensor in self.header.tensors:
            runs.append(Run(data + tensor.offset, target, tensor.size))
            target += padded(tensor.size, alignment)
        return runs

    def data_bytes(self, alignment: int) -> int:
        return sum(padded(tensor.size, alignment) for tensor in self.header.tensors)


def sibling_paths(first: Path) -> list[Path]:
    """Every shard's path, going by one's name."""
    name = SHARD_NAME.fullmatch(first.name)
    if not name or int(name["count"]) < 2:
        return [first]
    return [
        first.with_name(f"{name['stem']}-{number:05}-of-{name['count']}{name['suffix']}")
        for number in range(1, int(name["count"]) + 1)
    ]


def check_shards(shards: list[Shard]) -> int:
    """Refuse anything but one complete model. Returns the alignment the shards are written in."""
    first = shards[0]
    if len(shards) == 1 and first.header.shard_count > 1:
        raise Refusal(
            f"{first.path.name} is one of {first.header.shard_count} shards, and the others are "
            f"missing. They must be named like NAME-00001-of-{first.header.shard_count:05}.gguf."
        )
    if len(shards) > 1:
        _check_membership(shards)
    # Only the first shard declares the alignment. The gguf package then writes every shard with
    # it, while llama-gguf-split writes every shard with the default.
    whole = len(shards) == 1
    candidates = [first.header.alignment] + ([] if whole else [DEFAULT_ALIGNMENT])
    alignment = min(candidates, key=lambda each: sum(bool(s.misfit(each)) for s in shards))
    for shard in shards:
        if misfit := shard.misfit(alignment, whole):
            raise Refusal(f"{shard.path.name} {misfit}. Download it again.")
    return alignment


def _check_membership(shards: list[Shard]) -> None:
    first = shards[0].header
    owners: dict[bytes, str] = {}
    for index, shard in enumerate(shards):
        name, header = shard.path.name, shard.header
        if header.shard_count != len(shards):
            raise _foreign(name, f"it is one of {header.shard_count} files, not of {len(shards)}")
        number = header.integers.get(b"split.no", -1)
        if number != index:
            raise Refusal(
                f"{name} is a repeated or misnamed shard: its header says it is number "
                f"{number + 1}. Download number {index + 1} again."
            )
        for key, entry in header.entries.items():
            if key != b"split.no" and first.entries.get(key, entry) != entry:
                raise _foreign(name, f"its {key!r} differs from the first shard's")
        for tensor in header.tensors:
            if tensor.name in owners:
                raise _foreign(name, f"it repeats tensor {tensor.name!r} of {owners[tensor.name]}")
            owners[tensor.name] = name
    expected = first.integers.get(b"split.tensors.count", len(owners))
    if expected != len(owners):
        raise _foreign(
            f"One of the shards of {shards[0].path.name}",
            f"together they hold {len(owners)} tensors, not {expected}",
        )


def _foreign(name: str, cause: str) -> Refusal:
    return Refusal(f"{name} belongs to another model or split: {cause}. Download it again.")


def whole_header(shards: list[Shard]) -> bytes:
    """The header that the model had before it was split, with its padding."""
    first = shards[0].header
    entries = [entry for key, entry in first.entries.items() if key not in SPLIT_KEYS]
    tensors = [tensor for shard in shards for tensor in shard.header.tensors]
    parts = [b"GGUF", U32.pack(first.version), U64.pack(len(tensors)), U64.pack(len(entries))]
    parts += entries
    offset = 0
    for tensor in tensors:
        parts += [tensor.description, U64.pack(offset)]
        offset += padded(tensor.size, first.alignment)
    parts.append(bytes(-sum(map(len, parts)) % first.alignment))
    return b"".join(parts)
