"""Rotate the queries of attention and of the indexer, and round the indexer's to FP8.

Rotation is interleaved: a table row has the cosines of a position's angles and then their sines,
and each angle turns two neighbouring values at the start of a head.
"""

import torch
import triton
import triton.language as tl

from sparse_backend.kernels.device import await_inputs, gpu_of, launch, overlap_options

FP8_MAX = torch.finfo(torch.float8_e4m3fn).max
_SMALLEST_PEAK = 1e-4

Queries = tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor]


def prepare_queries_reference(
    positions: torch.Tensor, q: torch.Tensor, table: torch.Tensor,
    index_q: torch.Tensor | None, index_table: torch.Tensor, weights: torch.Tensor, gain: float,
) -> Queries:  # fmt: skip
    q = _rotate_reference(q, table[positions]).to(q.dtype)
    if index_q is None:
        return None, None, q
    index_q = _rotate_reference(index_q, index_table[positions])
    unit = (index_q.abs().amax(-1).clamp(min=_SMALLEST_PEAK) / FP8_MAX).log2().ceil().exp2()
    return (index_q / unit[..., None]).to(torch.float8_e4m3fn), weights.float() * unit * gain, q


def _rotate_reference(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    turn = torch.complex(*angles.float()[:, None].chunk(2, -1))
    pairs = x[..., : angles.shape[-1]].float().unflatten(-1, (-1, 2)).contiguous()
    rotated = torch.view_as_real(torch.view_as_complex(pairs) * turn).flatten(-2)
    return torch.cat([rotated, x[..., angles.shape[-1] :]], -1)


@triton.jit
def _load_angles(row: tl.tensor, ANGLES: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    pair = tl.arange(0, WIDTH // 2)[None, :]
    return tl.load(row + pair, pair < ANGLES, 1.0), tl.load(row + ANGLES + pair, pair < ANGLES, 0.0)


@triton.jit
def _rotate(x: tl.tensor, angles: tl.tuple) -> tl.tensor:
    cos, sin = angles
    even, odd = tl.split(x.to(tl.float32).reshape(x.shape[0], x.shape[1] // 2, 2))
    return tl.join(even * cos - odd * sin, odd * cos + even * sin).reshape(x.shape)


@triton.jit(
    do_not_specialize=["weights_stride"], do_not_specialize_on_alignment=["positions", "weights"]
)
def _queries_kernel(
    positions: tl.tensor, q: tl.tensor, token_stride: tl.tensor, head_stride: tl.tensor,
    table: tl.tensor, q_out: tl.tensor,
    index_q: tl.tensor, index_table: tl.tensor, weights: tl.tensor, weights_stride: tl.tensor,
    gain: tl.tensor, index_out: tl.tensor, weights_out: tl.tensor,
    HEADS: tl.constexpr, HEAD_BLOCK: tl.constexpr, ROPE: tl.constexpr,
    INDEX_HEADS: tl.constexpr, INDEX_DIM: tl.constexpr,
    FP8_MAX: tl.constexpr, SMALLEST_PEAK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    row = tl.load(positions + token) * ROPE  # older than the projections, which come between
    angles = _load_angles(table + row, ROPE // 2, ROPE)
    if index_q is not None:
        index_angles = _load_angles(index_table + row, ROPE // 2, INDEX_DIM)
    await_inputs(OVERLAP)
    head, column = tl.arange(0, HEAD_BLOCK)[:, None], tl.arange(0, ROPE)[None, :]
    values = tl.load(q + token * token_stride + head * head_stride + column, head < HEADS)
    if index_q is not None:
        index_head = tl.arange(0, INDEX_HEADS)
        place = (token * INDEX_HEADS + index_head[:, None]) * INDEX_DIM + tl.arange(0, INDEX_DIM)
        weight = tl.load(weights + token * weights_stride + index_head).to(tl.float32)
        rotated = _rotate(tl.load(index_q + place), index_angles)
        least = tl.div_rn(tl.maximum(tl.max(tl.abs(rotated), 1), SMALLEST_PEAK), FP8_MAX)
        power = (least.to(tl.int32, bitcast=True) + 0x7FFFFF) & 0x7F800000  # of two, rounded up
        inverse = (0x7F000000 - power).to(tl.float32, bitcast=True)
        tl.store(index_out + place, (rotated * inverse[:, None]).to(tl.float8e4nv))
        unit = power.to(tl.float32, bitcast=True)
        tl.store(weights_out + token * INDEX_HEADS + index_head, weight * unit * gain)
    tl.store(q_out + (token * HEADS + head) * ROPE + column, _rotate(values, angles), head < HEADS)


def prepare_queries(
    positions: torch.Tensor, q: torch.Tensor, table: torch.Tensor,
    index_q: torch.Tensor | None, index_table: torch.Tensor, weights: torch.Tensor, gain: float,
) -> Queries:  # fmt: skip
    """The indexer's queries; its heads' `weights`, times `gain` and those queries' scales; and `q`.

    `q` is [tokens, heads, rotary values] and `index_q`, if there is one, [tokens, heads, width].
    """
    tokens, heads, rope = q.shape
    q_out, index_out, weights_out = q.new_empty(q.shape), None, None
    indexer: tuple[object, ...] = (None, None, None, 0)
    if index_q is not None:
        index_out = q.new_empty(index_q.shape, dtype=torch.float8_e4m3fn)
        weights_out = q.new_empty(weights.shape, dtype=torch.float32)
        indexer = index_q.contiguous(), index_table, weights, weights.stride(0)
    launch(
        _queries_kernel, (tokens,), positions, q, *q.stride()[:2], table, q_out,
        *indexer, gain, index_out, weights_out, heads, triton.next_power_of_2(heads), rope,
        *((0, 0) if index_q is None else index_q.shape[1:]), FP8_MAX, _SMALLEST_PEAK,
        **overlap_options(gpu_of(q.device)),
    )  # fmt: skip
    return index_out, weights_out, q_out
