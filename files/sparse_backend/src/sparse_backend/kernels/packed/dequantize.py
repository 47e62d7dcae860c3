"""Packed weights as bf16, for batches so large that cuBLAS repays the detour."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sparse_backend.kernels.device import launch
from sparse_backend.kernels.packed.layout import Packed, unpack_reference
from sparse_backend.kernels.packed.registers import thread_numbers
from sparse_backend.kernels.packed.unpack import UNIT, load_group, unpack_group

WARPS = 4  # each takes 32 columns of 64 rows


@gluon.jit
def _dequantize_kernel(
    out: gl.tensor, matrix: gl.tuple, FORM: gl.constexpr, WARPS: gl.constexpr
) -> None:
    ROWS: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [WARPS, 1], [1, 0])
    thread = thread_numbers(WARPS)
    group = gl.minimum(gl.program_id(0) * WARPS + thread // 32, FORM.columns // 32 - 1)
    loaded = load_group(matrix, FORM, group, gl.program_id(1) * 8 + thread // 4 % 8, thread % 4)
    values = unpack_group(loaded, FORM).permute([1, 0, 2]).reshape([64, 32 * WARPS])
    values = gl.convert_layout(values, ROWS).to(gl.float32) * (1 / UNIT)
    row = gl.program_id(1).to(gl.int64) * 64 + gl.arange(0, 64, gl.SliceLayout(1, ROWS))[:, None]
    column = gl.program_id(0) * 32 * WARPS + gl.arange(0, 32 * WARPS, gl.SliceLayout(0, ROWS))
    gl.store(out + row * FORM.columns + column[None, :], values, column[None, :] < FORM.columns)


def dequantize_reference(matrix: Packed) -> torch.Tensor:
    return unpack_reference(matrix)[0]


def dequantize(matrix: Packed) -> torch.Tensor:
    """A linear layer's matrix, [rows, columns]."""
    form = matrix.form
    out = matrix.scales.new_empty(form.padded_rows, form.columns)
    grid = (triton.cdiv(form.columns, 32 * WARPS), form.padded_rows // 64)
    launch(_dequantize_kernel, grid, out, *matrix.arguments(), WARPS, num_warps=WARPS)
    return out[: matrix.rows]
