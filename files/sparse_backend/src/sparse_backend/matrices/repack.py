"""From a GGUF's affine blocks to the form that the kernels read, with the integers unchanged."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparse_backend.gguf.affine import AFFINE_TYPES, scales_and_zeros
from sparse_backend.gguf.blocks import Blocks, Quant
from sparse_backend.kernels.packed.layout import Form, Packed, pack_reference

ROW_MULTIPLE = 128  # sm_120 has no kernel for 19,360 rows, the output head at TP 8

Tables = tuple[Tensor, Tensor, Tensor | None]  # integers, scales and zero points


def form_of(quant: Quant, shape: tuple[int, ...]) -> Form:
    affine, (rows, columns) = AFFINE_TYPES[quant], shape[-2:]
    return Form(affine.bits, affine.group, affine.has_minimum, rows + -rows % ROW_MULTIPLE, columns)


def repack(
    blocks: Blocks,
    dtype: torch.dtype,
    narrow: Callable[[Tensor], Tensor],
    arrange: Callable[[Tensor, Tensor, Tensor | None], Tables],
) -> Packed:
    """`narrow` shrinks a chunk's integers as soon as they are read. `arrange` orders the whole."""
    form = form_of(blocks.type, blocks.shape)
    tables: list[list[Tensor]] = [[], [], []]
    for chunk in blocks.padded(form.padded_rows).chunks():
        integers, scales, minimums = chunk.fields()
        parts = narrow(integers.contiguous()), *scales_and_zeros(scales, minimums, dtype)
        for table, part in zip(tables, parts, strict=True):
            table += [] if part is None else [part]
    integers, scales = torch.cat(tables.pop(0)), torch.cat(tables.pop(0))
    zeros = torch.cat(tables.pop()) if form.has_zeros else None
    return Packed(*arrange(integers, scales, zeros), form, blocks.shape[-2])


def repack_reference(blocks: Blocks, dtype: torch.dtype) -> Packed:
    """With plain PyTorch in place of Humming's two CUDA steps."""

    def arrange(integers: Tensor, scales: Tensor, zeros: Tensor | None) -> Tables:
        by_expert = integers.view(-1, *integers.shape[-2:])
        table = (*by_expert.shape[:-1], -1)
        zeros = None if zeros is None else zeros.view(table)
        return pack_reference(by_expert, scales.view(table), zeros, bits)[:3]

    bits = AFFINE_TYPES[blocks.type].bits
    return repack(blocks, dtype, lambda integers: integers, arrange)
