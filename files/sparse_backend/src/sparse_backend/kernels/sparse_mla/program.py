"""The GPU program behind `sparse_attention`: one token, some heads, one split of its rows.

It is written in Gluon, Triton's dialect with explicit layouts, for three things that Triton's own
choices lose at 8 heads:

- Rows are the tall side of both products, so 8 heads fill a 16 x 8 tensor-core tile.
- Each of four warps owns a quarter of a row's columns. Its share of the query and of the result
  stays in registers, and the warps exchange only scores and weights.
- A tile of rows leaves its buffer before a softmax, during which the next gather refills it.

Tensors are indexed [quarter, ...]. Only `cp.async`, `ldmatrix` and `mma.sync` are used.
"""

from enum import IntEnum

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy, mma_v2

from sparse_backend.kernels import cache as geometry
from sparse_backend.kernels.device import await_inputs
from sparse_backend.kernels.sparse_mla.fp8_operands import fit_float16, unpack
from sparse_backend.kernels.sparse_mla.row_gather import (
    copy_layout,
    find_rows,
    gather,
    prefetch_indices,
)
from sparse_backend.kernels.warp_batch import numbers_along, product_layout


class Adding(IntEnum):
    """When a tile's weighted values join the result. Waiting for the next tile takes a buffer."""

    AT_ONCE = 0  # the least work after the last rows arrive
    BEFORE_NEXT_SCORES = 1  # the fewest registers
    DURING_NEXT_SOFTMAX = 2  # which would leave the tensor cores idle


_AT_ONCE = gl.constexpr(int(Adding.AT_ONCE))
_BEFORE_NEXT_SCORES = gl.constexpr(int(Adding.BEFORE_NEXT_SCORES))
_DURING_NEXT_SOFTMAX = gl.constexpr(int(Adding.DURING_NEXT_SOFTMAX))
_PLAIN = gl.constexpr(int(geometry.Layout.PLAIN))
_FP8 = gl.constexpr(int(geometry.Layout.FP8))
_FP8_DS_MLA = gl.constexpr(int(geometry.Layout.FP8_DS_MLA))
_LATENT = gl.constexpr(geometry.LATENT)
_ROPE = gl.constexpr(geometry.ROPE)
_QUARTER = gl.constexpr(geometry.LATENT // 4)


@gluon.jit(
    do_not_specialize=["count", "table_stride", "page_stride", "heads"],
    do_not_specialize_on_alignment=["lengths", "table", "requests", "cache_scale"],
)
def attend(
    q_latent: gl.tensor, latent_token_stride: gl.tensor, latent_head_stride: gl.tensor,
    q_rope: gl.tensor, rope_token_stride: gl.tensor, rope_head_stride: gl.tensor,
    cache: gl.tensor, cache_scale: gl.tensor,
    indices: gl.tensor, index_stride: gl.tensor, count: gl.tensor, lengths: gl.tensor,
    table: gl.tensor, table_stride: gl.tensor, requests: gl.tensor, page_stride: gl.tensor,
    out: gl.tensor, log_sums: gl.tensor, scale: gl.tensor, heads: gl.tensor,
    LAYOUT: gl.constexpr, ROW_BYTES: gl.constexpr,
    HEADS: gl.constexpr, ROWS: gl.constexpr, TILES: gl.constexpr, BUFFERS: gl.constexpr,
    ADDING: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    AHEAD: gl.constexpr = BUFFERS if ADDING == _AT_ONCE else BUFFERS - 1  # tiles being gathered
    PRODUCT: gl.constexpr = product_layout(4)
    RIGHT: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, 2)
    QUERY: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, 2 if LAYOUT == _PLAIN else 4)
    QUARTERS: gl.constexpr = _softmax_layout(ROWS, HEADS, HEADS == 8 and ADDING == _AT_ONCE)
    SCORES: gl.constexpr = gl.SliceLayout(0, QUARTERS)
    PER_HEAD: gl.constexpr = gl.SliceLayout(0, gl.SliceLayout(0, PRODUCT))
    COPY: gl.constexpr = copy_layout(8)

    head_blocks = gl.cdiv(heads, HEADS)
    token = (gl.program_id(0) // head_blocks).to(gl.int64)
    first_head = gl.program_id(0) % head_blocks * HEADS

    # FP8 values travel in pairs, because ldmatrix transposes only 16-bit elements.
    STORED: gl.constexpr = q_latent.dtype.element_ty if LAYOUT == _PLAIN else gl.uint16
    STORED_ROPE: gl.constexpr = (
        STORED if LAYOUT == _PLAIN else gl.float8e4nv if LAYOUT == _FP8 else gl.bfloat16
    )
    WIDTH: gl.constexpr = _LATENT if LAYOUT == _PLAIN else _LATENT // 2
    SWIZZLED: gl.constexpr = gl.SwizzledSharedLayout(8, 1, 8, [1, 0])
    ROPE_SWIZZLED: gl.constexpr = (
        gl.SwizzledSharedLayout(16, 2, 4, [1, 0]) if LAYOUT == _FP8 else SWIZZLED
    )
    latents = gl.allocate_shared_memory(STORED, [BUFFERS, ROWS, WIDTH], SWIZZLED)
    ropes = gl.allocate_shared_memory(STORED_ROPE, [BUFFERS, ROWS, _ROPE], ROPE_SWIZZLED)
    IN_ORDER: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    IN_LINE: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    row_scales = (
        gl.allocate_shared_memory(gl.float32, [BUFFERS, ROWS, 4], IN_ORDER)
        if LAYOUT == _FP8_DS_MLA
        else None
    )

    indices += token * index_stride
    prefetch_indices(indices, count, TILES, ROWS)
    await_inputs(OVERLAP)
    found, left = find_rows(
        token, indices, count, lengths, table, table_stride, requests, page_stride, TILES, ROWS,
    )  # fmt: skip
    query = _load_query(
        q_latent + token * latent_token_stride, latent_head_stride, first_head, heads,
        _QUARTER, HEADS, QUERY,
    )  # fmt: skip
    query_rope = _load_query(
        q_rope + token * rope_token_stride, rope_head_stride, first_head, heads,
        _ROPE // 4, HEADS, RIGHT,
    )  # fmt: skip
    # Looked up all at once: a load in the loop would hold every tile to memory's latency.
    rows = gl.allocate_shared_memory(gl.int32, [TILES, ROWS], IN_ORDER, found)
    rows = rows._reinterpret(gl.int32, [TILES, ROWS], IN_LINE)
    for buffer in gl.static_range(AHEAD):
        row = rows.index(buffer).load(gl.SliceLayout(1, COPY))
        gather(cache, row, latents, ropes, row_scales, buffer, ROW_BYTES)

    out_scale = 1.0
    if LAYOUT == _FP8 and cache_scale is not None:
        out_scale = gl.load(cache_scale)
        scale *= out_scale
    if LAYOUT != _PLAIN:
        query, query_rope, power = fit_float16(query, query_rope, QUERY, RIGHT)
        query = query.to(gl.float16)
        query_rope = query_rope.to(gl.float16 if LAYOUT == _FP8 else q_rope.dtype.element_ty)
        scale = gl.convert_layout(power, QUARTERS) * scale
    if ADDING != _AT_ONCE:  # before the first tile, nothing is added
        nothing = gl.zeros([1 if row_scales is None else 4, ROWS, HEADS], query.dtype, QUARTERS)
        WEIGHTS: gl.constexpr = gl.SwizzledSharedLayout(8, 64 // HEADS, HEADS // 8, [2, 1, 0])
        last_weights = gl.allocate_shared_memory(query.dtype, nothing.shape, WEIGHTS, nothing)
        last_decay = gl.allocate_shared_memory(
            gl.float32, [HEADS], IN_LINE, gl.zeros([HEADS], gl.float32, PER_HEAD)
        )

    peak = gl.full([HEADS], -1e30, gl.float32, gl.SliceLayout(0, SCORES))
    sums = gl.zeros([ROWS, HEADS], gl.float32, SCORES)
    result = gl.zeros([4, _QUARTER, HEADS], gl.float32, PRODUCT)
    step = gl.num_programs(1) * ROWS
    tile, buffer, last_buffer, free_buffer = 0, 0, 0, AHEAD % BUFFERS
    for passed in range(0, left, step):
        row = rows.index((tile + AHEAD) & (TILES - 1)).load(gl.SliceLayout(1, COPY))
        row = gl.where(passed + AHEAD * step < left, row, -1)
        present = rows.index(tile).load(gl.SliceLayout(1, SCORES)) >= 0

        async_copy.wait_group(AHEAD - 1)
        if ADDING != _AT_ONCE:
            decay, weights = last_decay.load(PER_HEAD), last_weights.load(RIGHT)
        if ADDING == _BEFORE_NEXT_SCORES:
            result = _add(result, decay, weights, _load_values(latents.index(last_buffer)))
        scales = None if row_scales is None else row_scales.index(buffer).permute([1, 0])
        partial = _score(latents.index(buffer), ropes.index(buffer), scales, query, query_rope)
        value_scales = None if scales is None else scales.load(gl.SliceLayout(2, QUARTERS))
        if ADDING != _BEFORE_NEXT_SCORES:
            values = _load_values(latents.index(buffer if ADDING == _AT_ONCE else last_buffer))
        partial = gl.convert_layout(partial, QUARTERS)
        gather(cache, row, latents, ropes, row_scales, free_buffer, ROW_BYTES)
        tile, last_buffer = tile + 1, buffer
        buffer, free_buffer = (buffer + 1) % BUFFERS, (free_buffer + 1) % BUFFERS

        if ADDING == _DURING_NEXT_SOFTMAX:
            result = _add(result, decay, weights, values)
        scores = gl.sum(partial, 0) * scale if LAYOUT == _PLAIN else gl.sum(partial * scale, 0)
        scores = gl.where(present[:, None], scores, float("-inf"))
        peak, sums, decay, weights = _softmax_step(peak, sums, scores, value_scales)
        if ADDING == _AT_ONCE:
            weights = gl.convert_layout(weights.to(query.dtype), RIGHT)
            result = _add(result, gl.convert_layout(decay, PER_HEAD), weights, values)
        else:
            last_weights.store(weights.to(query.dtype))
            last_decay.store(decay)
    async_copy.wait_group(0)
    if ADDING != _AT_ONCE:
        values = _load_values(latents.index(last_buffer))
        result = _add(result, last_decay.load(PER_HEAD), last_weights.load(RIGHT), values)
    latents._keep_alive()  # copies past the end still write zeros
    ropes._keep_alive()
    if row_scales is not None:
        row_scales._keep_alive()

    total = gl.maximum(gl.sum(sums, 0), 1e-30)  # 0 without any row
    first_part = token * heads * gl.num_programs(1) + gl.program_id(1)
    if log_sums is not None:
        head = first_head + gl.arange(0, HEADS, gl.SliceLayout(0, SCORES))
        part = first_part + head * gl.num_programs(1)
        gl.store(log_sums + part, peak + gl.log2(total), head < heads)
    factor = gl.convert_layout(out_scale / total, PER_HEAD)[None, :][None, :, :]
    result = (result * factor).to(out.dtype.element_ty)
    if LAYOUT != _PLAIN:
        result = result.reshape([4, 2, _QUARTER // 2, HEADS]).permute([0, 2, 1, 3])
    result = gl.convert_layout(result.reshape([_LATENT, HEADS]).permute([1, 0]), COPY)
    head = first_head + gl.arange(0, HEADS, gl.SliceLayout(1, COPY))
    part = first_part + head * gl.num_programs(1)
    column = gl.arange(0, _LATENT, gl.SliceLayout(0, COPY))
    gl.store(out + part[:, None] * _LATENT + column[None, :], result, (head < heads)[:, None])


@gluon.constexpr_function
def _softmax_layout(
    rows: int, heads: int, in_every_warp: bool
) -> gl.BlockedLayout | gl.DistributedLinearLayout:
    """For partial scores [4, rows, heads]: a thread holds all four quarters of its scores."""
    if not in_every_warp:  # each warp takes a quarter of the heads, and then shares its weights
        lanes = min(4, heads // 4)
        per_thread = heads // 4 // lanes
        return gl.BlockedLayout([4, 1, per_thread], [1, 32 // lanes, lanes], [1, 1, 4], [2, 1, 0])
    # All weights of 8 heads, already placed as the second product wants them.
    eights = [[0, 1 << bit, 0] for bit in range(3, rows.bit_length() - 1)]
    return gl.DistributedLinearLayout(
        reg_bases=[[0, 1, 0], *eights, [1, 0, 0], [2, 0, 0]],
        lane_bases=[[0, 2, 0], [0, 4, 0], [0, 0, 1], [0, 0, 2], [0, 0, 4]],
        warp_bases=[[0, 0, 0], [0, 0, 0]],
        block_bases=[],
        shape=[4, rows, heads],
    )


@gluon.jit
def _load_query(
    q: gl.tensor, head_stride: gl.tensor, first_head: gl.tensor, heads: gl.tensor,
    COLUMNS: gl.constexpr, HEADS: gl.constexpr, LAYOUT: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    quarter, column = numbers_along(4, 0, LAYOUT), numbers_along(COLUMNS, 1, LAYOUT)
    head = gl.minimum(first_head + numbers_along(HEADS, 2, LAYOUT), heads - 1).to(gl.int64)
    return gl.load(q + head * head_stride + (quarter * COLUMNS + column))


@gluon.jit
def _score(
    latent: gl.tensor, rope: gl.tensor, scales: gl.tensor, query: gl.tensor, query_rope: gl.tensor
) -> gl.tensor:
    """Each quarter's share of a tile's scores: [4, rows, heads]."""
    ROWS: gl.constexpr = latent.shape[0]
    PRODUCT: gl.constexpr = product_layout(4)
    LEFT: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, 2)
    keys = latent.reshape([ROWS, 4, latent.shape[1] // 4]).permute([1, 0, 2]).load(LEFT)
    rope = rope.reshape([ROWS, 4, _ROPE // 4]).permute([1, 0, 2]).load(LEFT).to(query_rope.dtype)
    if latent.dtype == gl.uint16:
        keys = unpack(keys, False).reshape([4, ROWS, _QUARTER])
        keys = gl.convert_layout(keys, gl.DotOperandLayout(0, PRODUCT, 4), True)
    zeros = gl.zeros([4, ROWS, query.shape[2]], gl.float32, PRODUCT)
    if scales is None:
        partial = mma_v2(keys, query, mma_v2(rope, query_rope, zeros))
    else:
        partial = mma_v2(keys, query, zeros) * scales.load(gl.SliceLayout(2, PRODUCT))[:, :, None]
        partial = mma_v2(rope, query_rope, partial)
    return partial


@gluon.jit
def _softmax_step(
    peak: gl.tensor, sums: gl.tensor, scores: gl.tensor, value_scales: gl.tensor
) -> tuple[gl.tensor, gl.tensor, gl.tensor, gl.tensor]:
    """The new peak and sums, the factor for earlier results, and weights [1 or 4, rows, heads]."""
    sizes = scores
    if value_scales is not None:  # the largest weight, times its scale, becomes 2 ** 14
        sizes += gl.log2(gl.max(gl.maximum(value_scales, 2.0**-60)[:, :, None], 0)) - 14
    new_peak = gl.maximum(peak, gl.max(sizes, 0))
    decay, weights = gl.exp2(peak - new_peak), gl.exp2(scores - new_peak[None, :])
    sums, weights = sums * decay[None, :] + weights, weights[None, :, :]
    if value_scales is not None:
        weights *= value_scales[:, :, None]
    return new_peak, sums, decay, weights


@gluon.jit
def _load_values(latent: gl.tensor) -> gl.tensor:
    quarters = latent.reshape([latent.shape[0], 4, latent.shape[1] // 4])
    return quarters.permute([1, 2, 0]).load(gl.DotOperandLayout(0, product_layout(4), 2))


@gluon.jit
def _add(result: gl.tensor, decay: gl.tensor, weights: gl.tensor, values: gl.tensor) -> gl.tensor:
    ROWS: gl.constexpr = values.shape[2]
    if values.dtype == gl.uint16:  # even columns, then odd ones
        values = unpack(values, True).permute([0, 3, 1, 2]).reshape([4, _QUARTER, ROWS])
        values = gl.convert_layout(values, gl.DotOperandLayout(0, product_layout(4), 2), True)
    weights = weights.broadcast_to([4, ROWS, result.shape[2]])
    return mma_v2(values, weights, result * decay[None, :][None, :, :])
