"""Read the headers of a GGUF model, whole or split, without touching its tensor data.

gguf.GGUFReader builds an array for each of GLM-5's half a million tokens and merges, which takes
13 s in every rank. This reader steps over them.
"""

import math
import mmap
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import (
    GGML_QUANT_SIZES,
    GGUF_DEFAULT_ALIGNMENT,
    GGUF_MAGIC,
    GGMLQuantizationType,
    GGUFValueType,
)

from sparse_backend.errors import ModelError, refuse

SCALAR_FORMATS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
LONGEST_KEPT_ARRAY = 1024  # room for a value per layer; longer arrays are the tokenizer's
DEEPEST_ARRAY = 64
FETCH_AGAIN = "Download or merge the model again."


@dataclass(frozen=True)
class StoredTensor:
    name: str
    shape: tuple[int, ...]  # in PyTorch's order
    type: GGMLQuantizationType
    path: Path
    offset: int

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], stored_bytes(self.type, self.shape[-1]))

    @property
    def nbytes(self) -> int:
        return math.prod(self.byte_shape)


@dataclass(frozen=True)
class GGUFModel:
    metadata: dict[str, Any]
    tensors: dict[str, StoredTensor]

    def check_data_is_present(self) -> None:
        sizes = {path: path.stat().st_size for path in {t.path for t in self.tensors.values()}}
        cut = [
            f"{tensor.name} in {tensor.path}"
            for tensor in self.tensors.values()
            if tensor.offset + tensor.nbytes > sizes[tensor.path]
        ]
        refuse("The model is truncated. These tensors pass the end of their file", cut, FETCH_AGAIN)


def stored_bytes(quant: GGMLQuantizationType, values: int) -> int:
    block_values, block_bytes = GGML_QUANT_SIZES[quant]
    return values // block_values * block_bytes


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.position = 0

    def skip(self, size: int) -> int:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise ValueError("its header runs past the end of the file")
        return start

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        start = self.skip(struct.calcsize(f"<{code}") * count)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def text(self) -> str:
        start = self.skip(self.number("Q"))
        return self.data[start : self.position].decode(errors="replace")

    def value(self) -> Any:
        """The next metadata value; None for a long array, or one of strings or arrays."""
        kind = GGUFValueType(self.number("I"))
        if kind == GGUFValueType.STRING:
            return self.text()
        if kind != GGUFValueType.ARRAY:
            return self.number(SCALAR_FORMATS[kind])
        return self.array()

    def array(self, depth: int = 0) -> list[Any] | None:
        kind, count = GGUFValueType(self.number("I")), self.number("Q")
        if depth > DEEPEST_ARRAY:
            raise ValueError(f"its arrays are nested more than {DEEPEST_ARRAY} deep")
        if kind == GGUFValueType.ARRAY:
            for _ in range(count):
                self.array(depth + 1)
        elif kind == GGUFValueType.STRING:
            for _ in range(count):
                self.skip(struct.unpack_from("<Q", self.data, self.skip(8))[0])
        elif count > LONGEST_KEPT_ARRAY:
            self.skip(struct.calcsize(f"<{SCALAR_FORMATS[kind]}") * count)
        else:
            return list(self.numbers(SCALAR_FORMATS[kind], count))
        return None


def _parse(cursor: _Cursor, path: Path) -> GGUFModel:
    if cursor.number("I") != GGUF_MAGIC:
        raise ValueError("it does not start with 'GGUF'")
    if (version := cursor.number("I")) not in (2, 3):
        raise ValueError(f"its version is {version}, not 2 or 3 in little-endian order")
    tensor_count, key_count = cursor.numbers("Q", 2)
    metadata = {cursor.text(): cursor.value() for _ in range(key_count)}
    entries: list[tuple[Any, ...]] = [
        (cursor.text(), cursor.numbers("Q", cursor.number("I")), *map(cursor.number, "IQ"))
        for _ in range(tensor_count)
    ]
    alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError(f"its alignment is {alignment!r}")
    data_start = cursor.position + -cursor.position % alignment
    tensors = {}
    for name, dimensions, type_number, offset in entries:
        quant = GGMLQuantizationType(type_number)
        if not dimensions or dimensions[0] % GGML_QUANT_SIZES[quant][0]:
            raise ValueError(f"the rows of {name} are not whole {quant.name} blocks")
        if name in tensors:
            raise ValueError(f"it holds {name} twice")
        tensors[name] = StoredTensor(name, dimensions[::-1], quant, path, data_start + offset)
    return GGUFModel(metadata, tensors)


def read_header(path: Path) -> GGUFModel:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return _parse(_Cursor(data), path)
    except ValueError as error:
        raise ModelError(f"{path} is not a sound GGUF file: {error}. {FETCH_AGAIN}") from error


def open_model(folder: Path) -> GGUFModel:
    """The one model in `folder`: a whole file, or a full set of shards."""
    files = {path: read_header(path) for path in sorted(folder.glob("*.[gG][gG][uU][fF]"))}
    if not files:
        raise ModelError(
            f"There is no .gguf file in {folder}. Give vllm serve the folder that holds "
            "config.json, the tokenizer, and the GGUF file or its shards."
        )
    # A merged file may keep its split keys, with a count of 0 or 1.
    counts = {max(file.metadata.get("split.count", 1), 1) for file in files.values()}
    count = max(counts)
    shards = {file.metadata.get("split.no", 0): file for file in files.values()}
    if len(counts) > 1 or len(shards) < len(files):
        raise ModelError(
            f"{folder} holds more than one model: {', '.join(path.name for path in files)}. "
            "Keep either one whole file or one set of shards there."
        )
    if count == 1:
        return next(iter(files.values()))
    missing = [f"shard {number + 1} of {count}" for number in range(count) if number not in shards]
    refuse(f"Shards are missing from {folder}", missing, "Put every shard in that folder.")
    names = Counter(name for shard in shards.values() for name in shard.tensors)
    repeated = [name for name, times in names.items() if times > 1]
    refuse(f"Several shards in {folder} hold the same tensors", repeated, FETCH_AGAIN)
    tensors = {name: tensor for shard in shards.values() for name, tensor in shard.tensors.items()}
    return GGUFModel(shards[0].metadata, tensors)
