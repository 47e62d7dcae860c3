"""The element-wise steps between and after the experts' matrix products."""

import torch
import triton
import triton.language as tl

from sparse_backend.kernels.device import await_inputs, gpu_of, launch, overlap_options

SUM_BLOCK = 1024


def activate_reference(gate_up: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
    gate, up = gate_up.float().chunk(2, -1)
    weight = 1 if weights is None else weights.view(-1, 1)
    return (torch.nn.functional.silu(gate) * up * weight).to(gate_up.dtype)


def add_experts_reference(routed: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
    return (routed.float().sum(1) + shared).to(shared.dtype)


@triton.jit
def _activate_kernel(
    gate_up: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, BLOCK)
    await_inputs(OVERLAP)
    gate = tl.load(gate_up + 2 * row * WIDTH + column, column < WIDTH).to(tl.float32)
    up = tl.load(gate_up + (2 * row + 1) * WIDTH + column, column < WIDTH).to(tl.float32)
    if weights is not None:
        up *= tl.load(weights + row)
    tl.store(out + row * WIDTH + column, gate * tl.sigmoid(gate) * up, column < WIDTH)


def activate(gate_up: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
    """silu(gate) * up for rows of [gate, up], each times its routing weight if given."""
    rows, width = len(gate_up), gate_up.shape[1] // 2
    out = gate_up.new_empty(rows, width)
    block = triton.next_power_of_2(width)
    launch(
        _activate_kernel,
        (rows,),
        gate_up,
        weights,
        out,
        width,
        block,
        num_warps=max(block // 256, 1),
        **overlap_options(gpu_of(out.device)),
    )
    return out


@triton.jit
def _add_experts_kernel(
    routed: tl.tensor,
    shared: tl.tensor,
    out: tl.tensor,
    TOP_K: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = column < HIDDEN
    await_inputs(OVERLAP)
    total = tl.zeros((BLOCK,), tl.float32)
    if shared is not None:
        total += tl.load(shared + token * HIDDEN + column, inside)
    for slot in tl.static_range(TOP_K):
        total += tl.load(routed + (token * TOP_K + slot) * HIDDEN + column, inside)
    tl.store(out + token * HIDDEN + column, total, inside)


def add_experts(routed: torch.Tensor, shared: torch.Tensor | None = None) -> torch.Tensor:
    """The sum of `routed` [tokens, top_k, hidden] over its experts, plus any `shared`."""
    tokens, top_k, hidden = routed.shape
    out = routed.new_empty(tokens, hidden)
    launch(
        _add_experts_kernel,
        (tokens, triton.cdiv(hidden, SUM_BLOCK)),
        routed,
        shared,
        out,
        top_k,
        hidden,
        SUM_BLOCK,
        **overlap_options(gpu_of(out.device)),
    )
    return out
