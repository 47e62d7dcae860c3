"""Compile a plan's kernels without its weights, so also while another server holds the GPUs."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any

import torch

from sparse_backend.gguf.affine import AFFINE_TYPES
from sparse_backend.gguf.architecture import Role
from sparse_backend.gguf.blocks import Quant
from sparse_backend.gguf.plan import Plan
from sparse_backend.kernels import expert_steps, routing
from sparse_backend.kernels.device import Gpu, compile_only, gpu_of
from sparse_backend.kernels.norm import add_and_normalize
from sparse_backend.kernels.packed import experts as packed_experts
from sparse_backend.kernels.packed import linear
from sparse_backend.kernels.packed.dequantize import dequantize
from sparse_backend.kernels.packed.layout import Packed
from sparse_backend.matrices.humming_kernels import kernels_for
from sparse_backend.matrices.repack import form_of

SHAPES_AT_ONCE = 3  # each compiles all its kernels at once
Product = tuple[Quant, tuple[int, ...]]  # a type and a shape


def products(plan: Plan) -> dict[str, list[Product]]:
    """The matrix products of each quantized layer: one for each run of parts of one type."""
    found = defaultdict(list)
    for weight in plan.weights:
        if weight.role is Role.MATRIX:
            for quant, run in groupby(plan.slices(weight, 0), lambda part: part.tensor.type):
                shapes = [part.shape for part in run]
                *experts, _, columns = shapes[0]
                rows = sum(shape[-2] for shape in shapes)
                found[weight.target].append((quant, (*experts, rows, columns)))
    return found


def precompile(
    plan: Plan, compiling: Callable[[Gpu], AbstractContextManager[Any]] = compile_only
) -> None:
    """Humming compiles in child processes, beside Triton's work in this one."""
    gpu = torch.cuda.current_device()
    with ThreadPoolExecutor(SHAPES_AT_ONCE) as pool:
        jobs = [pool.submit(kernels_for(*p).compile, gpu) for p in sorted(_affine_products(plan))]
        with compiling(gpu_of(torch.device("cuda", gpu))):
            compile_triton_kernels(plan)
    for job in jobs:
        job.result()


def compile_triton_kernels(plan: Plan) -> None:
    """Call each kernel on meta tensors. Only for use inside `compile_only`."""
    for quant, shape in _affine_products(plan):
        if len(shape) == 2:
            dequantize(matrix := _packed(quant, shape))
            for tokens in linear.BATCHES:
                if linear.beats_humming(tokens, matrix):
                    linear.linear(_meta(tokens, shape[1]), matrix)

    config, layers = plan.config, products(plan)
    hidden, top_k = config.hidden_size, config.num_experts_per_tok
    router = _meta(config.n_routed_experts, hidden)
    for tokens in (routing.MOST_SPLIT_TOKENS + 1, 1):
        _, weights = routing.route(_meta(tokens, hidden), router, router[:, 0].float(), top_k, 1.0)
    add_and_normalize(_meta(1, hidden), _meta(1, hidden), _meta(hidden), config.rms_norm_eps)
    gate_up = _meta(1, 2 * config.moe_intermediate_size // plan.ranks)
    expert_steps.activate(gate_up, weights)
    expert_steps.activate(gate_up, None)
    expert_steps.add_experts(_meta(1, top_k, hidden), _meta(1, hidden))
    mixtures = {name.partition(".experts.")[0] for name in layers if ".experts." in name}
    for parts in {_mixture_products(layers, mixture) for mixture in mixtures}:
        if len(parts) == 4 and all(quant in AFFINE_TYPES for quant, _ in parts):
            up, shared_up, down, shared_down = (_packed(*part) for part in parts)
            pairs = (up, shared_up), (down, shared_down)
            for tokens in packed_experts.BATCHES:
                routes = _meta(tokens, top_k).int(), _meta(tokens, top_k).float()
                packed_experts.experts(_meta(tokens, hidden), *routes, *pairs)


def _mixture_products(layers: dict[str, list[Product]], mixture: str) -> tuple[Product, ...]:
    return tuple(
        product
        for projection in ("gate_up_proj", "down_proj")
        for module in ("experts", "shared_expert")
        for product in layers[f"{mixture}.{module}.{projection}"]
    )


def _affine_products(plan: Plan) -> set[Product]:
    return {part for layer in products(plan).values() for part in layer if part[0] in AFFINE_TYPES}


def _meta(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def _packed(quant: Quant, shape: tuple[int, ...]) -> Packed:
    words = _meta(shape[0] if len(shape) == 3 else 1).int()
    return Packed(words, _meta(2), None, form_of(quant, shape), shape[-2])
