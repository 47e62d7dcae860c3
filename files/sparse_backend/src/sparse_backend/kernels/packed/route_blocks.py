"""Sort a batch's routes into blocks that share an expert, so that its weights are read once.

Route `token * (top_k + 1) + slot` leads to the shared expert in slot 0, else to a chosen one.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from sparse_backend.kernels.device import await_inputs, gpu_of, launch, overlap_options

BLOCK = 8  # routes: the narrow side of a tensor core
MOST_TOKENS = 256


class RouteBlocks(NamedTuple):
    """The shared expert's blocks come first, as expert 0. What is unused holds -1."""

    experts: torch.Tensor  # [blocks]
    routes: torch.Tensor  # [blocks, BLOCK]


def sort_routes_reference(ids: torch.Tensor, experts: int) -> RouteBlocks:
    """Without the unused blocks at the end."""
    targets = torch.nn.functional.pad(ids, (1, 0), value=-1).flatten()
    owners, blocks = [], []
    for expert in range(-1, experts):
        (routes,) = torch.nonzero(targets == expert, as_tuple=True)
        padded = torch.nn.functional.pad(routes, (0, -len(routes) % BLOCK), value=-1)
        blocks.append(padded.view(-1, BLOCK))
        owners += [max(expert, 0)] * len(blocks[-1])
    return RouteBlocks(ids.new_tensor(owners), torch.cat(blocks).to(ids.dtype))


@triton.jit(do_not_specialize=["tokens", "capacity"])
def _sort_routes_kernel(
    ids: tl.tensor, block_experts: tl.tensor, block_routes: tl.tensor,
    tokens: tl.tensor, capacity: tl.tensor,
    TOP_K: tl.constexpr, BINS: tl.constexpr, CHOICES: tl.constexpr, BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """A program for each expert, and the last for the shared one."""
    expert = tl.program_id(0)
    choice = tl.arange(0, CHOICES)
    await_inputs(OVERLAP)
    chosen = tl.load(ids + choice, choice < tokens * TOP_K, -1)
    blocks = tl.cdiv(tl.histogram(chosen, BINS, chosen >= 0), BLOCK)
    first = tl.cdiv(tokens, BLOCK) + tl.sum(tl.where(tl.arange(0, BINS) < expert, blocks, 0))
    if expert == tl.num_programs(0) - 1:
        tl.store(block_experts + first + choice, -1, first + choice < capacity)
        expert, first = 0, 0
        mine, route = choice < tokens, choice * (TOP_K + 1)
    else:
        mine, route = chosen == expert, choice + choice // TOP_K + 1
    place = tl.cumsum(mine.to(tl.int32)) - 1
    tl.store(block_routes + first * BLOCK + place, route, mine)
    tl.store(block_experts + first + place // BLOCK, expert, mine & (place % BLOCK == 0))
    count = tl.sum(mine.to(tl.int32))
    spare = count + tl.arange(0, BLOCK)
    tl.store(block_routes + first * BLOCK + spare, -1, spare < tl.cdiv(count, BLOCK) * BLOCK)


def sort_routes(ids: torch.Tensor, experts: int) -> RouteBlocks:
    """For the chosen experts [tokens, top_k] of at most MOST_TOKENS tokens."""
    tokens, top_k = ids.shape
    started = min(ids.numel(), experts)  # each may start a block with one route
    capacity = triton.cdiv(tokens, BLOCK) + started + (ids.numel() - started) // BLOCK
    blocks = RouteBlocks(ids.new_empty(capacity), ids.new_empty(capacity, BLOCK))
    choices = triton.next_power_of_2(top_k * MOST_TOKENS)
    launch(
        _sort_routes_kernel, (experts + 1,), ids, *blocks, tokens, capacity,
        top_k, max(triton.next_power_of_2(experts), 32), choices, BLOCK,
        num_warps=8, **overlap_options(gpu_of(ids.device)),
    )  # fmt: skip
    return blocks
