"""Packed weights times a few tokens, on the tensor cores, straight from Humming's layout.

Loading is apart from multiplying, so that weights are in flight before the input exists.
"""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from sparse_backend.kernels.packed.registers import (
    as_column,
    halves,
    load_run,
    owned,
    stack,
    thread_numbers,
)
from sparse_backend.kernels.packed.unpack import load_group, unpack_group
from sparse_backend.kernels.warp_batch import product_layout

_KEPT = gl.constexpr("")  # in the caches, for the next program


@gluon.constexpr_function
def _rounds(columns: int, stride: int, depth: int) -> int:
    return triton.cdiv(columns, 32 * stride * depth)


@gluon.constexpr_function
def _steps(columns: int, stride: int, depth: int) -> int:
    """Of each round."""
    return triton.cdiv(columns, 32 * stride * _rounds(columns, stride, depth))


@gluon.jit
def start_product(
    matrix: gl.tuple, FORM: gl.constexpr, expert: gl.tensor, strip: gl.tensor, first: gl.tensor,
    STRIDE: gl.constexpr, TILING: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Begin to load a thread's groups `first`, `first + STRIDE`, ... of its strip."""
    source = matrix, expert * (FORM.columns // 32), strip, thread_numbers(TILING.warps) % 4
    weights: gl.tuple = ()
    for step in gl.static_range(_steps(FORM.columns, STRIDE, TILING.depth)):
        weights += (_load_weights(source, FORM, first + step * STRIDE),)
    return source, first, weights


@gluon.jit
def finish_product(
    sums: gl.tensor, started: gl.tuple, FORM: gl.constexpr, rows: gl.tuple,
    STRIDE: gl.constexpr, TILING: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """Add the product to `sums`. `rows` point to the thread's tokens, as words."""
    ROUNDS: gl.constexpr = _rounds(FORM.columns, STRIDE, TILING.depth)
    STEPS: gl.constexpr = _steps(FORM.columns, STRIDE, TILING.depth)
    RAGGED: gl.constexpr = FORM.columns < ROUNDS * STEPS * STRIDE * 32
    source, first, weights = started
    inputs: gl.tuple = ()
    for step in gl.static_range(STEPS):
        inputs += (_load_inputs(rows, FORM, first + step * STRIDE, source[3], TILING),)
    for _ in range(ROUNDS - 1):
        first += STEPS * STRIDE
        next_weights: gl.tuple = ()
        next_inputs: gl.tuple = ()
        for step in gl.static_range(STEPS):
            sums = _add_group(sums, weights[step], FORM, inputs[step], TILING)
            next_weights += (_load_weights(source, FORM, first + step * STRIDE),)
            next_inputs += (_load_inputs(rows, FORM, first + step * STRIDE, source[3], TILING),)
        weights, inputs = next_weights, next_inputs
    for step in gl.static_range(STEPS):
        words = inputs[step]
        if RAGGED:
            inside = first + step * STRIDE < FORM.columns // 32
            words = gl.where(as_column(inside, words.shape[1]), words, 0)
        sums = _add_group(sums, weights[step], FORM, words, TILING)
    return sums


@gluon.jit
def _load_weights(source: gl.tuple, FORM: gl.constexpr, group: gl.tensor) -> gl.tuple:
    matrix, expert_start, strip, lane = source
    group = gl.minimum(group, FORM.columns // 32 - 1)
    return load_group(matrix, FORM, expert_start + group, strip, lane)


@gluon.jit
def _load_inputs(
    rows: gl.tuple, FORM: gl.constexpr, group: gl.tensor, lane: gl.tensor, TILING: gl.constexpr
) -> gl.tensor:
    offset = 16 * gl.minimum(group, FORM.columns // 32 - 1)
    runs: gl.tuple = ()
    for index in gl.static_range(len(rows)):
        if TILING.staged:
            runs += (load_run(rows[index] + offset + 4 * lane, 4, _KEPT),)
        else:
            for pair in gl.static_range(4):
                runs += (load_run(rows[index] + (offset + lane) + 4 * pair, 1, _KEPT),)
    return stack(runs)


@gluon.jit
def _add_group(
    sums: gl.tensor, loaded: gl.tuple, FORM: gl.constexpr, words: gl.tensor, TILING: gl.constexpr
) -> gl.tensor:
    WARPS: gl.constexpr = sums.shape[0]
    BLOCKS: gl.constexpr = sums.shape[2] // 8
    PRODUCT: gl.constexpr = product_layout(WARPS)
    if TILING.staged:  # a lane has loaded 8 adjacent columns, and needs a pair of each lane's
        words = words.reshape([8 * WARPS, 4, BLOCKS, 4]).permute([0, 3, 2, 1])
        words = owned(words.reshape([32 * WARPS, 4 * BLOCKS]), True)
    inputs = halves(words).reshape([WARPS, 8, 4, BLOCKS, 4, 2]).permute([0, 4, 2, 5, 3, 1])
    inputs = inputs.reshape([WARPS, 32, 8 * BLOCKS])
    return mma_v2(
        gl.convert_layout(unpack_group(loaded, FORM), gl.DotOperandLayout(0, PRODUCT, 2), True),
        gl.convert_layout(inputs, gl.DotOperandLayout(1, PRODUCT, 2), True),
        sums,
    )
