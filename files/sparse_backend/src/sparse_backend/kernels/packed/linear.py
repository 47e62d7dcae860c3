"""A linear layer for a few tokens, where launches and latency outweigh arithmetic."""

from functools import cache

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sparse_backend.kernels.device import Gpu, await_inputs, gpu_of, launch, overlap_options
from sparse_backend.kernels.packed.layout import Packed, unpack_reference
from sparse_backend.kernels.packed.product import finish_product, start_product
from sparse_backend.kernels.packed.sums import no_sums, reduce_sums, result_places
from sparse_backend.kernels.packed.tiling import Tiling, groups_at_once, thread_places

BATCHES = (2, 4, 8, 16, 32)  # each has a tiling, which also serves the smaller ones
_FEW_TOKENS = 8
_MOST_WEIGHTS = 32_000_000  # past it and past a few tokens, Humming repays its longer start
_TILES = ((16, 8), (8, 8), (8, 4), (4, 4), (2, 2))  # a program's tokens and strips


@gluon.jit(do_not_specialize=["tokens"])
def _linear_kernel(
    x_words: gl.tensor, out: gl.tensor, tokens: gl.tensor, matrix: gl.tuple, FORM: gl.constexpr,
    ROWS: gl.constexpr, TILING: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    STRIDE: gl.constexpr = groups_at_once(TILING)
    first_token, first_strip = gl.program_id(0) * TILING.tokens, gl.program_id(1) * TILING.strips
    group, strip, own_tokens = thread_places(TILING)
    started = start_product(matrix, FORM, 0, first_strip + strip, group, STRIDE, TILING)
    rows: gl.tuple = ()
    for index in gl.static_range(len(own_tokens)):
        token = gl.minimum(first_token + own_tokens[index], tokens - 1)
        rows += (x_words + token * (FORM.columns // 2),)
    await_inputs(OVERLAP)
    sums = finish_product(no_sums(TILING), started, FORM, rows, STRIDE, TILING)
    (result,) = reduce_sums(sums, TILING, 1)
    token, row = result_places(TILING, 1, first_strip)
    token += first_token
    gl.store(out + token * ROWS + row, result, (token < tokens) & (row < ROWS))


def beats_humming(tokens: int, matrix: Packed) -> bool:
    weights = matrix.rows * matrix.form.columns
    return tokens <= (BATCHES[-1] if weights <= _MOST_WEIGHTS else _FEW_TOKENS)


@cache
def plan(tokens: int, rows: int, bits: int, gpu: Gpu) -> Tiling:
    """The tiling that leaves the busiest multiprocessor the least to read."""
    batch = next(size for size in BATCHES if size >= tokens)

    def programs(tile: tuple[int, int]) -> int:
        return triton.cdiv(batch, tile[0]) * triton.cdiv(rows, 8 * tile[1])

    def column_bytes(tile: tuple[int, int]) -> int:
        one_program = 2 * min(tile[0], batch) + bits * tile[1]
        return triton.cdiv(programs(tile), gpu.multiprocessors) * one_program

    tile = min((t for t in _TILES if t[0] <= batch or t == (8, 8)), key=column_bytes)
    tile_tokens, strips = tile
    crowding = programs(tile) / gpu.multiprocessors  # programs that share one must be small
    if tile_tokens > strips:
        return Tiling(*tile, strips, warps=8, depth=2 if crowding > 1 else 4, staged=True)
    return Tiling(*tile, strips, warps=4 if crowding > 1.5 else 8, depth=4, staged=strips == 8)


def linear_reference(x: torch.Tensor, matrix: Packed) -> torch.Tensor:
    return (x.float() @ unpack_reference(matrix)[0].float().T).to(x.dtype)


def linear(x: torch.Tensor, matrix: Packed, tiling: Tiling | None = None) -> torch.Tensor:
    """`x @ matrix.T`, for bf16 `x` [tokens, columns]."""
    tiling = tiling or plan(len(x), matrix.rows, matrix.form.bits, gpu_of(x.device))
    out = x.new_empty(len(x), matrix.rows)
    strips = triton.cdiv(matrix.rows, 64) * 8
    launch(
        _linear_kernel, (triton.cdiv(len(x), tiling.tokens), triton.cdiv(strips, tiling.strips)),
        x.contiguous().view(torch.int32), out, len(x), *matrix.arguments(), matrix.rows, tiling,
        num_warps=tiling.warps, **overlap_options(gpu_of(x.device)),
    )  # fmt: skip
    return out
