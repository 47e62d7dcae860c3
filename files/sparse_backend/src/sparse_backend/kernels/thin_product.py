"""A few tokens times a small unquantized matrix for each head.

Unlike cuBLAS, it reads the matrix while the kernel before it still runs, and lets the next do so.
"""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from sparse_backend.kernels.device import await_inputs, gpu_of, launch, overlap_options
from sparse_backend.kernels.warp_batch import numbers_along, product_layout

_TOKENS = 16  # of a program
_DEPTH = 32  # inputs that a warp takes at a time
_MOST_PRODUCTS = 2**26  # past it cuBLAS is quicker
_LONG = 1024  # inputs


def product_reference(x: torch.Tensor, matrices: torch.Tensor, out: torch.Tensor) -> None:
    torch.bmm(x.transpose(0, 1), matrices, out=out.transpose(0, 1))


def product(x: torch.Tensor, matrices: torch.Tensor, out: torch.Tensor) -> None:
    """`out[:, h] = x[:, h] @ matrices[h]`, by the quicker way."""
    is_thin = not x.is_cpu and len(x) * matrices.numel() <= _MOST_PRODUCTS
    (thin_product if is_thin else product_reference)(x, matrices, out)


def thin_product(x: torch.Tensor, matrices: torch.Tensor, out: torch.Tensor) -> None:
    heads, inputs, outputs = matrices.shape
    warps = min(triton.next_power_of_2(triton.cdiv(inputs, 4 * _DEPTH)), 16)
    width = 8 if inputs > _LONG else 16
    launch(
        _thin_kernel, (triton.cdiv(len(x), _TOKENS), triton.cdiv(outputs, width), heads),
        x, *x.stride()[:2], matrices, matrices.stride(0), out, *out.stride()[:2], len(x),
        *matrices.stride()[1:], inputs, outputs, _TOKENS, _DEPTH, width, warps,
        num_warps=warps, **overlap_options(gpu_of(x.device)),
    )  # fmt: skip


@gluon.jit(do_not_specialize=["tokens"])
def _thin_kernel(
    x: gl.tensor, x_token_stride: gl.tensor, x_head_stride: gl.tensor,
    matrices: gl.tensor, matrix_stride: gl.tensor,
    out: gl.tensor, out_token_stride: gl.tensor, out_head_stride: gl.tensor, tokens: gl.tensor,
    INPUT_STRIDE: gl.constexpr, OUTPUT_STRIDE: gl.constexpr,
    INPUTS: gl.constexpr, OUTPUTS: gl.constexpr,
    TOKENS: gl.constexpr, DEPTH: gl.constexpr, WIDTH: gl.constexpr, WARPS: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    """Tensors are indexed [warp, ...]: each warp sums its own share of the inputs."""
    PRODUCT: gl.constexpr = product_layout(WARPS)
    LEFT: gl.constexpr = gl.DotOperandLayout(0, PRODUCT, 8)
    RIGHT: gl.constexpr = gl.DotOperandLayout(1, PRODUCT, 8)
    BY_OUTPUT: gl.constexpr = gl.BlockedLayout([1, 1, 8], [1, 16, 2], [WARPS, 1, 1], [2, 1, 0])
    STORED: gl.constexpr = RIGHT if INPUT_STRIDE == 1 else BY_OUTPUT
    SUMS: gl.constexpr = gl.BlockedLayout([WARPS, 1, 1], [1, 4, 8], [1, WARPS, 1], [2, 1, 0])
    first_token, first_output = gl.program_id(0) * TOKENS, gl.program_id(1) * WIDTH
    head = gl.program_id(2)

    depth = numbers_along(WARPS, 0, STORED) * DEPTH + numbers_along(DEPTH, 1, STORED)
    output = first_output + numbers_along(WIDTH, 2, STORED)
    matrices += head * matrix_stride + (depth * INPUT_STRIDE + output * OUTPUT_STRIDE)
    weights: gl.tuple = ()
    for start in gl.static_range(0, INPUTS, WARPS * DEPTH):
        inside = (depth < INPUTS - start) & (output < OUTPUTS)
        weights += (gl.load(matrices + start * INPUT_STRIDE, inside, 0.0),)
    await_inputs(OVERLAP)
    token = gl.minimum(first_token + numbers_along(TOKENS, 1, LEFT), tokens - 1)
    depth = numbers_along(WARPS, 0, LEFT) * DEPTH + numbers_along(DEPTH, 2, LEFT)
    x += head * x_head_stride + (token * x_token_stride + depth)
    values: gl.tuple = ()
    for start in gl.static_range(0, INPUTS, WARPS * DEPTH):
        values += (gl.load(x + start, depth < INPUTS - start, 0.0),)
    sums = gl.zeros([WARPS, TOKENS, WIDTH], gl.float32, PRODUCT)
    for step in gl.static_range(len(weights)):
        sums = mma_v2(values[step], gl.convert_layout(weights[step], RIGHT), sums)
    result = gl.sum(gl.convert_layout(sums, SUMS), 0)[None, :, :]
    token, output = (
        first_token + numbers_along(TOKENS, 1, SUMS),
        first_output + numbers_along(WIDTH, 2, SUMS),
    )
    out += head * out_head_stride + (token * out_token_stride + output)
    gl.store(out, result, (token < tokens) & (output < OUTPUTS))
