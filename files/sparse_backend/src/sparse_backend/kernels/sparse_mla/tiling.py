"""How `sparse_attention` divides a batch among programs. Every tiling fits sm_120."""

from typing import NamedTuple

import triton

from sparse_backend.kernels.cache import Layout
from sparse_backend.kernels.device import Gpu
from sparse_backend.kernels.sparse_mla.merge_splits import MAX_SPLITS
from sparse_backend.kernels.sparse_mla.program import Adding

ROWS_PER_SPLIT = 2048  # at most: a program keeps their numbers in shared memory
_WIDE_SHARED_BYTES = 73 << 10
_CROWDED_BUFFERS = {Layout.PLAIN: 2, Layout.FP8: 4, Layout.FP8_DS_MLA: 3}


class AttentionTiling(NamedTuple):
    heads: int
    rows: int  # in a tile
    buffers: int
    adding: Adding = Adding.DURING_NEXT_SOFTMAX
    registers: int | None = None
    capacity: int = ROWS_PER_SPLIT


# Half the gathers. An FP8 row is too short for that to pay.
_WIDE = AttentionTiling(32, 16, 3, Adding.BEFORE_NEXT_SCORES)


def plan(
    tokens: int, heads: int, top_k: int, layout: Layout, gpu: Gpu
) -> tuple[AttentionTiling, int]:
    """The tiling, and into how many splits each token's rows go.

    Splits aim at one program on each multiprocessor; more would only add results to merge.
    """
    programs, places = tokens * triton.cdiv(heads, 16), gpu.multiprocessors
    if layout is Layout.PLAIN and heads % _WIDE.heads == 0 and 2 * programs > places:
        # Its registers leave no room to load ahead, so a second program fills the waits.
        places *= min(2, max(1, gpu.shared_bytes // _WIDE_SHARED_BYTES))
        return _WIDE, _split(top_k, places // (programs // 2))[0]

    if programs * (places // programs) < places * 2 / 3:  # too many would idle: aim at two each
        places *= 2
    splits, rows = _split(top_k, places // programs)
    crowded = programs * splits > gpu.multiprocessors
    if heads > 8:
        return _for_16_heads(layout, crowded), splits
    return _for_8_heads(layout, crowded, rows), splits


def _split(top_k: int, wanted: int) -> tuple[int, int]:
    """The splits, and the rows of one."""
    splits = max(min(wanted, MAX_SPLITS), triton.cdiv(top_k, ROWS_PER_SPLIT))
    rows = 32 * triton.cdiv(top_k, 32 * splits)
    return triton.cdiv(top_k, rows), rows


def _for_8_heads(layout: Layout, crowded: bool, rows: int) -> AttentionTiling:
    plain = layout is Layout.PLAIN  # whose long rows leave no buffer to spare
    adding = Adding.AT_ONCE if plain else Adding.DURING_NEXT_SOFTMAX
    if crowded:  # small, so that two or more run side by side
        return AttentionTiling(8, 16, _CROWDED_BUFFERS[layout], adding, registers=128)
    if rows <= 128:  # all latency: work starts on the first rows to arrive
        return AttentionTiling(8, 16, 3 if plain else 4, adding, registers=128, capacity=128)
    capacity = 512 if rows <= 512 else ROWS_PER_SPLIT
    return AttentionTiling(8, 32, 2 if plain else 4, adding, registers=216, capacity=capacity)


def _for_16_heads(layout: Layout, crowded: bool) -> AttentionTiling:
    if layout is Layout.PLAIN:
        return (
            AttentionTiling(16, 16, 3, registers=168)
            if crowded
            else AttentionTiling(16, 32, 2, Adding.AT_ONCE)
        )
    return AttentionTiling(16, 32, 4 if layout is Layout.FP8 and not crowded else 3)
