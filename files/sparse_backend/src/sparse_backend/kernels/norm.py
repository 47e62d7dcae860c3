"""The residual sum, and its root-mean-square norm."""

import torch
import triton
import triton.language as tl

from sparse_backend.kernels.device import await_inputs, gpu_of, launch, overlap_options


def add_and_normalize_reference(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor]:
    total = x.float() + residual
    normal = torch.nn.functional.rms_norm(total, weight.shape, weight.float(), epsilon)
    return normal.to(x.dtype), total.to(x.dtype)


@triton.jit
def _norm_kernel(
    x: tl.tensor, residual: tl.tensor, weight: tl.tensor, normal: tl.tensor, totals: tl.tensor,
    epsilon: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    column = tl.arange(0, BLOCK)
    inside, place = column < WIDTH, tl.program_id(0).to(tl.int64) * WIDTH + column
    gain = tl.load(weight + column, inside)
    await_inputs(OVERLAP)
    total = tl.load(x + place, inside, 0).to(tl.float32) + tl.load(residual + place, inside, 0)
    tl.store(totals + place, total, inside)
    tl.store(
        normal + place, total * tl.rsqrt(tl.sum(total * total) / WIDTH + epsilon) * gain, inside
    )


def add_and_normalize(
    x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """The norm of `x + residual` [tokens, width], and that sum."""
    normal, total = x.new_empty(x.shape), x.new_empty(x.shape)
    block = triton.next_power_of_2(len(weight))
    launch(
        _norm_kernel, (len(x),), x.contiguous(), residual.contiguous(), weight, normal, total,
        epsilon, len(weight), block, num_warps=8, **overlap_options(gpu_of(x.device)),
    )  # fmt: skip
    return normal, total
