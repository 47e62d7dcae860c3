"""A product's sums: spread over a program's warps at first, and in the end one for each row."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sparse_backend.kernels.packed.unpack import UNIT
from sparse_backend.kernels.warp_batch import numbers_along, product_layout


@gluon.jit
def no_sums(TILING: gl.constexpr) -> gl.tensor:
    COLUMNS: gl.constexpr = 8 * TILING.tokens // TILING.warp_strips
    WARPS: gl.constexpr = TILING.warps
    return gl.zeros([WARPS, 64, COLUMNS], gl.float32, product_layout(WARPS))


@gluon.constexpr_function
def _result_layout(all_strips: int, warps: int, in_thread: int) -> gl.BlockedLayout:
    """For [in_thread, tokens, strips, 8], so that neighbouring lanes store neighbouring rows."""
    strips = min(all_strips, 8)
    rows = min(32 // strips, 8)
    row_warps = min(8 // rows, warps)
    strip_warps = min(all_strips // strips, warps // row_warps)
    return gl.BlockedLayout(
        [in_thread, 1, 1, 1],
        [1, 32 // strips // rows, strips, rows],
        [1, warps // row_warps // strip_warps, strip_warps, row_warps],
        [2, 3, 1, 0],
    )


@gluon.jit
def reduce_sums(sums: gl.tensor, TILING: gl.constexpr, PARTS: gl.constexpr) -> gl.tuple:
    """The program's results in one or two parts, each [tokens, strips / PARTS, 8]."""
    QUADS: gl.constexpr = TILING.warp_strips
    ROW_WARPS: gl.constexpr = TILING.strips // QUADS
    COLUMN_WARPS: gl.constexpr = TILING.warps // ROW_WARPS
    BLOCKS: gl.constexpr = TILING.tokens // QUADS
    TOKENS: gl.constexpr = TILING.tokens
    if QUADS < 8:
        PLANE: gl.constexpr = gl.SliceLayout(0, product_layout(TILING.warps))
        left = gl.arange(0, 64, gl.SliceLayout(1, PLANE))[:, None] % 8 // QUADS
        right = gl.arange(0, 8 * BLOCKS, gl.SliceLayout(0, PLANE))[None, :] % 8 // QUADS
        sums = gl.where((left == right)[None, :, :], sums, 0)
        sums = sums.reshape([TILING.warps * 8, 8 // QUADS, QUADS * BLOCKS, 8 // QUADS, QUADS])
        sums = gl.sum(gl.sum(sums, 3), 1)
    sums = sums.reshape([COLUMN_WARPS, ROW_WARPS, 8, QUADS, TOKENS]).permute([0, 1, 3, 4, 2])
    STRIPS: gl.constexpr = TILING.strips // PARTS
    sums = sums.reshape([COLUMN_WARPS * PARTS, STRIPS, TOKENS, 8]).permute([0, 2, 1, 3])
    sums = gl.convert_layout(sums, _result_layout(STRIPS, TILING.warps, COLUMN_WARPS * PARTS))
    sums = gl.sum(sums.reshape([COLUMN_WARPS, PARTS, TOKENS, STRIPS, 8]), 0) * (1 / UNIT)
    parts = (gl.sum(sums, 0),) if PARTS == 1 else gl.split(sums.permute([1, 2, 3, 0]))
    LAYOUT: gl.constexpr = gl.SliceLayout(0, _result_layout(STRIPS, TILING.warps, 1))
    results: gl.tuple = ()
    for part in gl.static_range(PARTS):
        results += (gl.convert_layout(parts[part], LAYOUT, True),)
    return results


@gluon.jit
def result_places(TILING: gl.constexpr, PARTS: gl.constexpr, first_strip: gl.tensor) -> gl.tuple:
    """The token and the matrix row of each result of a part, as tensors that broadcast."""
    STRIPS: gl.constexpr = TILING.strips // PARTS
    LAYOUT: gl.constexpr = gl.SliceLayout(0, _result_layout(STRIPS, TILING.warps, 1))
    ROWS: gl.constexpr = gl.SliceLayout(0, LAYOUT)
    token = numbers_along(TILING.tokens, 0, LAYOUT)
    strip = first_strip + gl.arange(0, STRIPS, gl.SliceLayout(1, ROWS))[:, None]
    row = strip // 8 * 64 + gl.arange(0, 8, gl.SliceLayout(0, ROWS))[None, :] * 8 + strip % 8
    return token, row[None, :, :]
