"""Join attention results that were computed over disjoint sets of rows."""

import math

import torch
import triton
import triton.language as tl

from sparse_backend.kernels.device import (
    admit_successor,
    await_inputs,
    gpu_of,
    launch,
    overlap_options,
)

MAX_SPLITS = 64
_VALUES_PER_PROGRAM = 1024


def merge_splits_reference(parts: torch.Tensor, log_sums: torch.Tensor) -> torch.Tensor:
    weights = (log_sums * math.log(2)).softmax(-1)
    return (parts * weights[..., None]).sum(-2).to(parts.dtype)


def merge_splits(parts: torch.Tensor, log_sums: torch.Tensor) -> torch.Tensor:
    """Average `parts` [tokens, heads, splits, width] with the weights `2 ** log_sums`."""
    tokens, heads, splits, width = parts.shape
    out = parts.new_empty(tokens, heads, width)
    padded_splits = next(size for size in (4, 8, 16, 32, MAX_SPLITS) if size >= splits)
    columns = _VALUES_PER_PROGRAM // padded_splits
    launch(
        _merge, (tokens * heads, width // columns), parts, log_sums, out, splits,
        SPLITS=padded_splits, COLUMNS=columns, WIDTH=width, num_warps=1,
        **overlap_options(gpu_of(out.device)),
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["splits"])
def _merge(
    parts: tl.tensor, log_sums: tl.tensor, out: tl.tensor, splits: tl.tensor,
    SPLITS: tl.constexpr, COLUMNS: tl.constexpr, WIDTH: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    split = tl.arange(0, SPLITS)[:, None]
    admit_successor(OVERLAP)  # which loads only its weights meanwhile
    await_inputs(OVERLAP)
    log_sum = tl.load(log_sums + row * splits + split, split < splits, float("-inf"))
    values = tl.load(parts + (row * splits + split) * WIDTH + column, split < splits, 0.0)
    weight = tl.exp2(log_sum - tl.max(log_sum, 0, keep_dims=True))
    merged = tl.sum(values * weight, 0, keep_dims=True) / tl.sum(weight, 0, keep_dims=True)
    tl.store(out + row * WIDTH + column, merged)
