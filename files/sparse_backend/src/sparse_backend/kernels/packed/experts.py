"""The routed and shared experts of a decoding batch.

A program multiplies a block of routes by some rows of their expert. In the smallest batches few
routes share an expert, so each is a block of its own, and the second product sums them as it goes.
"""

from typing import Any, NamedTuple

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sparse_backend.kernels.device import await_inputs, gpu_of, launch, overlap_options
from sparse_backend.kernels.expert_steps import activate_reference, add_experts
from sparse_backend.kernels.packed.layout import Packed, unpack_reference
from sparse_backend.kernels.packed.product import finish_product, start_product
from sparse_backend.kernels.packed.route_blocks import BLOCK, MOST_TOKENS, sort_routes
from sparse_backend.kernels.packed.sums import no_sums, reduce_sums, result_places
from sparse_backend.kernels.packed.tiling import Tiling, groups_at_once, thread_places

BATCHES = (4, 24, MOST_TOKENS)  # each has a plan, which also serves the smaller ones
Pair = tuple[Packed, Packed]  # routed, shared


@gluon.jit
def _route(
    routes: gl.tensor, place: gl.tensor, TOP_K: gl.constexpr, TILING: gl.constexpr
) -> gl.tensor:
    """Of a place in this program's block, or -1."""
    if routes is None:
        slot, token = gl.program_id(1), gl.program_id(2)
        return gl.where(place == 0, token * (TOP_K + 1) + slot, -1)
    else:  # noqa: RET505 (Triton compiles on after a return)
        return gl.load(routes + gl.program_id(1) * TILING.tokens + place)


@gluon.jit
def _block_product(
    x_words: gl.tensor, ROUTES_A_ROW: gl.constexpr, routes: gl.tensor, TOP_K: gl.constexpr,
    matrix: gl.tuple, FORM: gl.constexpr, expert: gl.tensor, strip: gl.tensor,
    TILING: gl.constexpr, AWAIT: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    STRIDE: gl.constexpr = groups_at_once(TILING)
    group, _, places = thread_places(TILING)
    started = start_product(matrix, FORM, expert, strip, group, STRIDE, TILING)
    await_inputs(AWAIT)
    rows: gl.tuple = ()
    for index in gl.static_range(len(places)):
        row = gl.maximum(_route(routes, places[index], TOP_K, TILING), 0) // ROUTES_A_ROW
        rows += (x_words + row * (FORM.columns // 2),)
    return finish_product(no_sums(TILING), started, FORM, rows, STRIDE, TILING)


@gluon.jit(do_not_specialize=["shared_blocks"])
def _gate_up_kernel(
    x_words: gl.tensor, route_weights: gl.tensor, hidden: gl.tensor,
    experts: gl.tensor, routes: gl.tensor, shared_blocks: gl.tensor,
    routed: gl.tuple, ROUTED: gl.constexpr, shared: gl.tuple, SHARED: gl.constexpr,
    TOP_K: gl.constexpr, TILING: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    """Half of a program's strips are the gate's, and half the same rows of the up projection."""
    WIDTH: gl.constexpr = ROUTED.padded_rows // 2
    HALF: gl.constexpr = TILING.strips // 2
    first_strip, block = gl.program_id(0) * HALF, gl.program_id(1)
    _, index, _ = thread_places(TILING)
    strip = first_strip + index % HALF + index // HALF * (WIDTH // 8)
    if block < shared_blocks:  # its weights can load while the router still decides
        sums = _block_product(
            x_words, TOP_K + 1, routes, TOP_K, shared, SHARED, 0, strip, TILING, OVERLAP
        )
    else:
        await_inputs(OVERLAP)
        expert = gl.load(
            experts + (gl.program_id(2) * TOP_K + block - 1 if routes is None else block)
        )
        if expert < 0:
            return
        sums = _block_product(
            x_words, TOP_K + 1, routes, TOP_K, routed, ROUTED, expert, strip, TILING, False
        )
    place, row = result_places(TILING, 2, first_strip)
    route = _route(routes, place, TOP_K, TILING)
    is_chosen = (route >= 0) & (block >= shared_blocks)
    weight = gl.load(route_weights + route - route // (TOP_K + 1) - 1, is_chosen, 1.0)
    gate, up = reduce_sums(sums, TILING, 2)
    activated = gate / (1 + gl.exp(-gate)) * up * weight
    gl.store(hidden + route * WIDTH + row, activated, route >= 0)


@gluon.jit(do_not_specialize=["shared_blocks"])
def _down_kernel(
    hidden_words: gl.tensor, out: gl.tensor,
    experts: gl.tensor, routes: gl.tensor, shared_blocks: gl.tensor,
    routed: gl.tuple, ROUTED: gl.constexpr, shared: gl.tuple, SHARED: gl.constexpr,
    TOP_K: gl.constexpr, TILING: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    first_strip, block = gl.program_id(0) * TILING.strips, gl.program_id(1)
    _, strip, _ = thread_places(TILING)
    strip += first_strip
    # The routes are older than the kernel before this one, which has waited for them.
    expert = gl.load(experts + block)
    if expert < 0:
        return
    if block < shared_blocks:
        sums = _block_product(
            hidden_words, 1, routes, TOP_K, shared, SHARED, 0, strip, TILING, OVERLAP
        )
    else:
        sums = _block_product(
            hidden_words, 1, routes, TOP_K, routed, ROUTED, expert, strip, TILING, OVERLAP
        )
    place, row = result_places(TILING, 1, first_strip)
    route = _route(routes, place, TOP_K, TILING)
    (result,) = reduce_sums(sums, TILING, 1)
    gl.store(out + route * ROUTED.padded_rows + row, result, route >= 0)


@gluon.jit
def _summed_down_kernel(
    hidden_words: gl.tensor, out: gl.tensor, ids: gl.tensor,
    routed: gl.tuple, ROUTED: gl.constexpr, shared: gl.tuple, SHARED: gl.constexpr,
    TOP_K: gl.constexpr, TILING: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    """A token's experts are read as one long row, so that their sum is the dot product."""
    GROUPS: gl.constexpr = groups_at_once(TILING)
    STRIDE: gl.constexpr = GROUPS // TOP_K
    WORDS: gl.constexpr = ROUTED.columns // 2
    token, first_strip = gl.program_id(0), gl.program_id(1) * TILING.strips
    group, strip, _ = thread_places(TILING)
    strip += first_strip
    expert = gl.load(ids + token * TOP_K + group // STRIDE)  # as old as the routes above
    own = start_product(shared, SHARED, 0, strip, group, GROUPS, TILING)
    chosen = start_product(routed, ROUTED, expert, strip, group % STRIDE, STRIDE, TILING)
    await_inputs(OVERLAP)
    hidden_words += token * (TOP_K + 1) * WORDS
    sums = finish_product(no_sums(TILING), own, SHARED, (hidden_words,), GROUPS, TILING)
    slots = (hidden_words + (1 + group // STRIDE) * WORDS,)
    sums = finish_product(sums, chosen, ROUTED, slots, STRIDE, TILING)
    place, row = result_places(TILING, 1, first_strip)
    (result,) = reduce_sums(sums, TILING, 1)
    gl.store(out + (token + place) * ROUTED.padded_rows + row, result, place == 0)


class Launches(NamedTuple):
    sorts: bool
    gate_up: Tiling
    down: Tiling


def plan(tokens: int, top_k: int) -> Launches:
    if tokens <= BATCHES[0] and 8 % top_k == 0:  # the experts share a program's 8 warps evenly
        return Launches(False, Tiling(1, 2, 1, warps=4, depth=6), Tiling(8, 8, 8, warps=8, depth=4))
    down = Tiling(BLOCK, 16, 8, warps=2, depth=4)
    if tokens <= BATCHES[1]:
        return Launches(True, Tiling(BLOCK, 16, 8, warps=8, depth=3), down)
    return Launches(True, Tiling(BLOCK, 16, 8, warps=4, depth=4), down)


def experts_reference(
    x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, gate_up: Pair, down: Pair,
) -> torch.Tensor:  # fmt: skip
    def every_expert(first: Packed, second: Packed) -> torch.Tensor:
        hidden = activate_reference(x.float() @ unpack_reference(first).float().mT, None)
        return hidden @ unpack_reference(second).float().mT

    routed, (shared,) = map(every_expert, gate_up, down)
    chosen = routed[ids, torch.arange(len(x), device=x.device)[:, None]]
    return ((chosen * weights[..., None]).sum(1) + shared).to(x.dtype)


def experts(
    x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, gate_up: Pair, down: Pair,
) -> torch.Tensor:  # fmt: skip
    """The weighted routed experts plus the shared one."""
    (tokens, top_k), width = ids.shape, down[0].form.columns
    sorts, first, second = plan(tokens, top_k)
    hidden = x.new_empty(tokens, top_k + 1, width)
    routing: tuple[Any, ...] = (ids, None, 1)  # each block's expert, its routes, the shared blocks
    grid: tuple[int, ...] = (top_k + 1, tokens)
    if sorts:
        blocks = sort_routes(ids, len(down[0].words))
        routing, grid = (*blocks, triton.cdiv(tokens, BLOCK)), (len(blocks.experts),)
    _launch(
        _gate_up_kernel, (width // 4 // first.strips, *grid), first, gate_up, top_k,
        x.view(torch.int32), weights, hidden, *routing,
    )  # fmt: skip
    words, programs = hidden.view(torch.int32), x.shape[1] // 8 // second.strips
    if sorts:
        outputs = x.new_empty(tokens, top_k + 1, x.shape[1])
        _launch(_down_kernel, (programs, *grid), second, down, top_k, words, outputs, *routing)
        return add_experts(outputs)
    out = torch.empty_like(x)
    _launch(_summed_down_kernel, (tokens, programs), second, down, top_k, words, out, ids)
    return out


def _launch(
    kernel: Any, grid: tuple[int, ...], tiling: Tiling, matrices: Pair, top_k: int, *tensors: Any
) -> None:
    launch(
        kernel, grid, *tensors, *matrices[0].arguments(), *matrices[1].arguments(), top_k, tiling,
        num_warps=tiling.warps, **overlap_options(gpu_of(tensors[0].device)),
    )  # fmt: skip
