"""How a program's threads share out a product of packed weights and a few tokens.

A tensor core's left side takes a strip from each of a warp's 8 quads of lanes, and its right side
a token from each. To give a small matrix enough programs, the quads take fewer than 8 strips and
different columns; results that pair one quad's weights with another's columns are then dropped.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sparse_backend.kernels.packed.registers import thread_numbers


class Tiling(NamedTuple):
    tokens: int  # of a program; a multiple of `warp_strips`
    strips: int  # of a program
    warp_strips: int  # 1, 2, 4 or 8
    warps: int
    depth: int  # groups of 32 columns that a thread has in flight, at most
    staged: bool = False  # tokens pass through shared memory: wider loads, but a barrier a step


@gluon.constexpr_function
def groups_at_once(tiling: Tiling) -> int:
    return 8 * tiling.warps // tiling.strips


@gluon.jit
def thread_places(TILING: gl.constexpr) -> gl.tuple:
    """Each thread's first group, its strip in the program, and the tokens that it loads."""
    QUADS: gl.constexpr = TILING.warp_strips
    ROW_WARPS: gl.constexpr = TILING.strips // QUADS
    quad = thread_numbers(TILING.warps) // 4
    warp = quad // 8
    group = warp // ROW_WARPS * (8 // QUADS) + quad % 8 // QUADS
    tokens: gl.tuple = ()
    for block in gl.static_range(TILING.tokens // QUADS):
        tokens += (block * QUADS + quad % QUADS,)
    return group, warp % ROW_WARPS * QUADS + quad % QUADS, tokens
