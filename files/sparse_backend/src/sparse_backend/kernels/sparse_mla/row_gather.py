"""Gluon steps that find a split's rows in the latent cache, and copy them to shared memory."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

from sparse_backend.kernels.cache import PAGE

_PAGE = gl.constexpr(PAGE)


@gluon.constexpr_function
def copy_layout(per_thread: int) -> gl.BlockedLayout:
    """For [rows, columns]: eight neighbouring threads move 128 bytes of a row."""
    return gl.BlockedLayout([1, per_thread], [4, 8], [4, 1], [1, 0])


@gluon.jit
def prefetch_indices(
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
def find_rows(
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
def gather(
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
    LAYOUT: gl.constexpr = copy_layout(PER_THREAD)
    address = gl.convert_layout(address, gl.SliceLayout(1, LAYOUT), True)
    present = gl.convert_layout(present, gl.SliceLayout(1, LAYOUT), True)
    column = gl.arange(0, target.shape[1], gl.SliceLayout(0, LAYOUT))
    source = address.to(gl.pointer_type(target.dtype))[:, None] + column[None, :]
    async_copy.async_copy_global_to_shared(target, source, present[:, None])
