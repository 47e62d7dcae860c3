"""The GPU program behind `sparse_attention`: one token, some heads, one split of its rows.

It is written in Gluon, Triton's dialect with explicit layouts, for three things that Triton's own
choices lose at 8 heads:

- Rows are the tall side of both products, so 8 heads fill a 16 x 8 tensor-core tile.
- Each of four warps owns a quarter of a row's columns. Its share of the query and of the result
  stays in registers, and the warps exchange only scores.
- A tile of rows moves to registers whole, so the next gather refills its buffer during the softmax.

Tensors are indexed [quarter, ...]. Only `cp.async`, `ldmatrix` and `mma.sync` are used.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy, mma_v2

from sparse_backend.kernels import cache as geometry
from sparse_backend.kernels.device import await_inputs
from sparse_backend.kernels.warp_batch import numbers_along, product_layout

_PLAIN = gl.constexpr(int(geometry.Layout.PLAIN))
_FP8 = gl.constexpr(int(geometry.Layout.FP8))
_FP8_DS_MLA = gl.constexpr(int(geometry.Layout.FP8_DS_MLA))
_LATENT = gl.constexpr(geometry.LATENT)
_ROPE = gl.constexpr(geometry.ROPE)
_PAGE = gl.constexpr(geometry.PAGE)
_QUARTER = gl.constexpr(geometry.LATENT // 4)
_TINY = gl.constexpr(1e-30)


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
    OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    PRODUCT: gl.constexpr = product_layout(4)
    LEFT: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, 2)
    RIGHT: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, 2)
    KEYS: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, 2 if LAYOUT == _PLAIN else 4)
    QUERY: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, 2 if LAYOUT == _PLAIN else 4)
    QUARTERS: gl.constexpr = _softmax_layout(ROWS, HEADS)
    SCORES: gl.constexpr = gl.SliceLayout(0, QUARTERS)
    PER_HEAD: gl.constexpr = gl.SliceLayout(0, gl.SliceLayout(0, PRODUCT))
    GATHER: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])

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
    row_scales = (
        gl.allocate_shared_memory(gl.float32, [BUFFERS, ROWS, 4], IN_ORDER)
        if LAYOUT == _FP8_DS_MLA
        else None
    )

    indices += token * index_stride
    _prefetch_indices(indices, count, TILES, ROWS)
    await_inputs(OVERLAP)
    found, left = _find_rows(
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
    rows = rows._reinterpret(gl.int32, [TILES, ROWS], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    for buffer in gl.static_range(BUFFERS):
        row = rows.index(buffer).load(gl.SliceLayout(1, GATHER))
        _gather(cache, row, latents, ropes, row_scales, buffer, ROW_BYTES)

    out_scale = 1.0
    if LAYOUT == _FP8 and cache_scale is not None:
        out_scale = gl.load(cache_scale)
        scale *= out_scale
    if LAYOUT != _PLAIN:
        query, query_scale = _fit_float16(query, PRODUCT)
    if LAYOUT == _FP8:
        query_rope, rope_scale = _fit_float16(query_rope, PRODUCT)

    peak = gl.full([HEADS], -1e30, gl.float32, gl.SliceLayout(0, SCORES))
    sums = gl.zeros([ROWS, HEADS], gl.float32, SCORES)
    result = gl.zeros([4, _QUARTER, HEADS], gl.float32, PRODUCT)
    top_scale = gl.full([4], _TINY, gl.float32, gl.SliceLayout(1, gl.SliceLayout(2, RIGHT)))
    zeros = gl.zeros([4, ROWS, HEADS], gl.float32, PRODUCT)
    step = gl.num_programs(1) * ROWS
    tile, buffer = 0, 0
    for passed in range(0, left, step):
        row = rows.index((tile + BUFFERS) & (TILES - 1)).load(gl.SliceLayout(1, GATHER))
        row = gl.where(passed + BUFFERS * step < left, row, -1)
        present = rows.index(tile).load(gl.SliceLayout(0, gl.SliceLayout(2, PRODUCT))) >= 0

        async_copy.wait_group(BUFFERS - 1)
        latent = latents.index(buffer).reshape([ROWS, 4, WIDTH // 4])
        keys = latent.permute([1, 0, 2]).load(LEFT)
        rope = ropes.index(buffer).reshape([ROWS, 4, _ROPE // 4]).permute([1, 0, 2]).load(LEFT)
        if LAYOUT == _PLAIN:
            partial = mma_v2(keys, query, mma_v2(rope, query_rope, zeros))
        else:
            keys = _unpack(keys, False).reshape([4, ROWS, _QUARTER])
            keys = gl.convert_layout(keys, KEYS, True)
            partial = mma_v2(keys, query, zeros) * query_scale
            if row_scales is None:
                partial += mma_v2(rope.to(gl.float16), query_rope, zeros) * rope_scale
            else:
                scales = row_scales.index(buffer).permute([1, 0])
                partial *= scales.load(gl.SliceLayout(2, PRODUCT))[:, :, None]
                partial = mma_v2(rope.to(query_rope.dtype), query_rope, partial)
                value_scales = scales.load(gl.SliceLayout(2, RIGHT))
        values = latent.permute([1, 2, 0]).load(LEFT)
        partial = gl.where(present[None, :, None], partial, float("-inf"))
        partial = gl.convert_layout(partial, QUARTERS)
        _gather(cache, row, latents, ropes, row_scales, buffer, ROW_BYTES)
        tile, buffer = tile + 1, (buffer + 1) % BUFFERS

        scores = gl.sum(partial, 0) * scale
        new_peak = gl.maximum(peak, gl.max(scores, 0))
        decay, weights = gl.exp2(peak - new_peak), gl.exp2(scores - new_peak[None, :])
        peak, sums = new_peak, sums * decay[None, :] + weights
        decay = gl.convert_layout(decay, PER_HEAD)[None, :][None, :, :]
        if LAYOUT != _FP8_DS_MLA:
            weights = weights.to(query.dtype)
        weights = gl.convert_layout(weights, gl.SliceLayout(0, RIGHT))[None, :, :]
        if LAYOUT == _FP8_DS_MLA:  # relative to the largest scale, to stay in float16's range
            new_top = gl.maximum(top_scale, gl.max(value_scales, 1))
            shrink = 1.0 / new_top
            decay *= gl.convert_layout((top_scale * shrink)[:, None, None], PRODUCT)
            weights *= (value_scales * shrink[:, None])[:, :, None]
            top_scale = new_top
        if LAYOUT != _PLAIN:  # even columns, then odd ones
            values = _unpack(values, True).permute([0, 3, 1, 2]).reshape([4, _QUARTER, ROWS])
            values = gl.convert_layout(values, LEFT, True)
        weights = weights.to(values.dtype).broadcast_to([4, ROWS, HEADS])
        result = mma_v2(values, weights, result * decay)
    async_copy.wait_group(0)
    latents._keep_alive()  # copies past the end still write zeros
    ropes._keep_alive()
    if row_scales is not None:
        row_scales._keep_alive()

    total = gl.maximum(gl.sum(sums, 0), 1.0)  # below 1 only without any row
    first_part = token * heads * gl.num_programs(1) + gl.program_id(1)
    if log_sums is not None:
        head = first_head + gl.arange(0, HEADS, gl.SliceLayout(0, SCORES))
        part = first_part + head * gl.num_programs(1)
        gl.store(log_sums + part, peak + gl.log2(total), head < heads)
    factor = gl.convert_layout(out_scale / total, PER_HEAD)[None, :][None, :, :]
    if LAYOUT == _FP8_DS_MLA:
        factor *= gl.convert_layout(top_scale[:, None, None], PRODUCT)
    result = (result * factor).to(out.dtype.element_ty)
    if LAYOUT != _PLAIN:
        result = result.reshape([4, 2, _QUARTER // 2, HEADS]).permute([0, 2, 1, 3])
    result = gl.convert_layout(result.reshape([_LATENT, HEADS]).permute([1, 0]), GATHER)
    head = first_head + gl.arange(0, HEADS, gl.SliceLayout(1, GATHER))
    part = first_part + head * gl.num_programs(1)
    column = gl.arange(0, _LATENT, gl.SliceLayout(0, GATHER))
    gl.store(out + part[:, None] * _LATENT + column[None, :], result, (head < heads)[:, None])


@gluon.constexpr_function
def _softmax_layout(rows: int, heads: int) -> gl.BlockedLayout | gl.DistributedLinearLayout:
    """For partial scores [4, rows, heads]: a thread holds all four quarters of its scores."""
    if heads > 8:  # each warp takes four heads, and then shares its weights
        return gl.BlockedLayout([4, rows // 8, 1], [1, 8, 4], [1, 1, 4], [1, 2, 0])
    # Every warp works out all weights, already placed as the second product wants them.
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
def _fit_float16(query: gl.tensor, PRODUCT: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    """The query in float16, divided by a power of two that keeps it in range; and that power."""
    wide = query.to(gl.float32)
    largest = gl.maximum(gl.max(gl.abs(wide), 1), _TINY)[:, None, :]
    power = (largest.to(gl.int32, bitcast=True) & 0x7F800000).to(gl.float32, bitcast=True)
    return (wide * (1.0 / power)).to(gl.float16), gl.convert_layout(power, PRODUCT)


@gluon.jit
def _unpack(pairs: gl.tensor, TRANSPOSED: gl.constexpr) -> gl.tensor:
    """Two e4m3 values from each 16 bits, as float16 along a new last axis.

    Both forms compute the same. Each leaves its results paired in registers as its product wants
    them; shifts and casts would take three times the instructions.
    """
    if TRANSPOSED:
        even, odd = gl.inline_asm_elementwise(
            """{ .reg .b32 sorted; .reg .b16 evens, odds;
            prmt.b32 sorted, $2, 0, 0x3120; mov.b32 {evens, odds}, sorted;
            cvt.rn.f16x2.e4m3x2 $0, evens; cvt.rn.f16x2.e4m3x2 $1, odds; }""",
            "=r,=r,r", [pairs], (gl.float16, gl.float16), is_pure=True, pack=2,
        )  # fmt: skip
    else:
        even, odd = gl.inline_asm_elementwise(
            "{ .reg .b32 both; cvt.rn.f16x2.e4m3x2 both, $2; mov.b32 {$0, $1}, both; }",
            "=h,=h,h", [pairs], (gl.float16, gl.float16), is_pure=True, pack=1,
        )  # fmt: skip
    return gl.join(even, odd)


@gluon.jit
def _prefetch_indices(
    indices: gl.tensor, count: gl.tensor, TILES: gl.constexpr, ROWS: gl.constexpr
) -> None:
    """Draw this split's indices into L2. That is safe while an earlier kernel still writes them."""
    tile = gl.arange(0, TILES, gl.BlockedLayout([1], [32], [4], [0]))
    slot = (gl.program_id(1) + tile * gl.num_programs(1)) * ROWS
    gl.inline_asm_elementwise(
        "{ .reg .pred inside; setp.ne.b32 inside, $2, 0; @inside prefetch.global.L2 [$1]; }",
        "=r,l,r", [indices + slot, (slot < count).to(gl.int32)], gl.int32, is_pure=False, pack=1,
    )  # fmt: skip


@gluon.jit
def _find_rows(
    token: gl.tensor, indices: gl.tensor, count: gl.tensor, lengths: gl.tensor,
    table: gl.tensor, table_stride: gl.tensor, requests: gl.tensor, page_stride: gl.tensor,
    TILES: gl.constexpr, ROWS: gl.constexpr,
) -> tuple[gl.tensor, gl.tensor]:  # fmt: skip
    """This split's rows [TILES, ROWS], negative where there is none; and the indices left.

    Split s takes tiles s, s + splits, ..., so that short contexts are shared out evenly too.
    """
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [32 // ROWS, ROWS], [4, 1], [1, 0])
    first, step = gl.program_id(1) * ROWS, gl.num_programs(1) * ROWS
    slot = first + gl.arange(0, TILES, gl.SliceLayout(1, LAYOUT))[:, None] * step
    slot += gl.arange(0, ROWS, gl.SliceLayout(0, LAYOUT))[None, :]
    row = gl.load(indices + slot, slot < count, -1)
    if lengths is not None:
        count = gl.minimum(count, gl.load(lengths + token))
        row = gl.where(slot < count, row, -1)
    if table is not None:
        table += gl.load(requests + token).to(gl.int64) * table_stride
        page = gl.load(table + row // _PAGE, (row >= 0) & (row // _PAGE < table_stride), -1)
        row = page * page_stride + (row & (_PAGE - 1))
    return row, count - first


@gluon.jit
def _gather(
    cache: gl.tensor, row: gl.tensor, latents: gl.tensor, ropes: gl.tensor, row_scales: gl.tensor,
    buffer: gl.tensor, ROW_BYTES: gl.constexpr,
) -> None:  # fmt: skip
    """Start copying rows into a buffer. A negative row arrives as zeros."""
    address = cache + row.to(gl.int64) * ROW_BYTES
    _copy(latents.index(buffer), address, row >= 0)
    address += latents.shape[2] * 2
    if row_scales is not None:
        _copy(row_scales.index(buffer), address, row >= 0)
        address += 16
    _copy(ropes.index(buffer), address, row >= 0)
    async_copy.commit_group()


@gluon.jit
def _copy(target: gl.tensor, address: gl.tensor, present: gl.tensor) -> None:
    PER_THREAD: gl.constexpr = 128 // target.dtype.primitive_bitwidth
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, PER_THREAD], [4, 8], [4, 1], [1, 0])
    address = gl.convert_layout(address, gl.SliceLayout(1, LAYOUT), True)
    present = gl.convert_layout(present, gl.SliceLayout(1, LAYOUT), True)
    column = gl.arange(0, target.shape[1], gl.SliceLayout(0, LAYOUT))
    source = address.to(gl.pointer_type(target.dtype))[:, None] + column[None, :]
    async_copy.async_copy_global_to_shared(target, source, present[:, None])
