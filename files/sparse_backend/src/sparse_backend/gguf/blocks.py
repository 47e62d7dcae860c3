"""A tensor in the form that the file stores it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import gguf
import torch
from gguf import GGMLQuantizationType as Quant

from sparse_backend.gguf.affine import AFFINE_TYPES, Fields

FLOAT_TYPES = {Quant.F32: torch.float32, Quant.F16: torch.float16, Quant.BF16: torch.bfloat16}
CODEBOOK_TYPES = {quant for quant in Quant if quant.name.startswith("IQ")}
READABLE_TYPES = {*FLOAT_TYPES, *AFFINE_TYPES, *CODEBOOK_TYPES}
CHUNK_VALUES = 1 << 27  # bounds the memory that unpacking borrows


@dataclass(frozen=True)
class Blocks:
    type: Quant
    data: torch.Tensor  # uint8 [..., bytes in a row]

    @property
    def shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_from_byte_shape(self.data.shape, self.type)

    def padded(self, rows: int) -> "Blocks":
        """With zero bytes, which are zero values in every type, up to `rows` rows."""
        missing = rows - self.shape[-2]
        if not missing:
            return self
        return Blocks(self.type, torch.nn.functional.pad(self.data, (0, 0, 0, missing)))

    def chunks(self) -> Iterator["Blocks"]:
        """Consecutive parts along the first axis."""
        step = max(CHUNK_VALUES // math.prod(self.shape[1:]), 1)
        return (Blocks(self.type, data) for data in self.data.split(step))

    def fields(self) -> Fields:
        """An affine type's integers [..., columns], and scales and minimums [..., groups]."""
        blocks = self.data.reshape(-1, gguf.GGML_QUANT_SIZES[self.type][1])
        integers, scales, minimums = AFFINE_TYPES[self.type].unpack(blocks)
        rows = (*self.shape[:-1], -1)
        if minimums is not None:
            minimums = minimums.reshape(rows)
        return integers.reshape(rows), scales.reshape(rows), minimums

    def dequantize(self, dtype: torch.dtype) -> torch.Tensor:
        if self.type in FLOAT_TYPES:
            return self.data.view(FLOAT_TYPES[self.type]).to(dtype)
        return torch.cat([chunk._values().to(dtype) for chunk in self.chunks()])

    def _values(self) -> torch.Tensor:
        if self.type in CODEBOOK_TYPES:
            values = gguf.dequantize(self.data.cpu().numpy(), self.type)
            return torch.from_numpy(values).to(self.data.device)
        form = AFFINE_TYPES[self.type]
        integers, scales, minimums = self.fields()
        groups = integers.unflatten(-1, (-1, form.group)).float()
        if minimums is None:
            return ((groups - 2 ** (form.bits - 1)) * scales[..., None]).flatten(-2)
        return (groups * scales[..., None] - minimums[..., None]).flatten(-2)
