"""Time one TP 8 rank's matrix products beside vllm-gguf-plugin's.

python -m benchmarks.weights [TOKENS ...]
"""

import argparse
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Quant

from benchmarks import gguf_stack
from devtools import configs
from devtools.random_blocks import random_blocks
from sparse_backend.gguf.blocks import Blocks
from sparse_backend.kernel_benchmark.report import print_case, print_heading
from sparse_backend.kernel_benchmark.timing import memory_bytes_per_microsecond
from sparse_backend.kernels.routing import route
from sparse_backend.layers.experts import MixtureOfExperts
from sparse_backend.matrices.build import build_matrix

HIDDEN, WIDTH, EXPERTS, TOP_K = 6144, 256, 256, 8
# The fused query and latent projection, the query's second, the indexer's, and the output.
LINEARS = [(2624, HIDDEN), (2048, 2048), (4096, 2048), (HIDDEN, 2048)]
HEAD = (19360, HIDDEN)
LAYERS = 8  # each call has weights of its own, as a model's layers have
FLOPS_PER_MICROSECOND = 790e6  # an H100's, in bf16

Build = Callable[[Sequence[Blocks], torch.dtype], Any]


@cache
def _pool(quant: Quant, columns: int) -> torch.Tensor:
    rows = random_blocks(quant, (512, columns), columns**-0.5, np.random.default_rng(0))
    return torch.from_numpy(rows).cuda()


def matrix(build: Build, quant: Quant, *shape: int) -> Any:
    pool = _pool(quant, shape[-1])
    return build([Blocks(quant, pool[torch.randint(len(pool), shape[:-1])])], torch.bfloat16)


def inputs(tokens: int, columns: int) -> torch.Tensor:
    return torch.randn(tokens, columns, device="cuda", dtype=torch.bfloat16)


def mixture(build: Build, seed: int, favourites: int) -> MixtureOfExperts:
    torch.manual_seed(seed)
    with torch.device("cuda"):
        layer = MixtureOfExperts(configs.one_rank(2))
    layer.router.data = inputs(EXPERTS, HIDDEN) / HIDDEN**0.5
    layer.router_bias.data.zero_()[:favourites] = 1
    layer.experts.gate_up_proj.matrix = matrix(build, Quant.Q4_K, EXPERTS, 2 * WIDTH, HIDDEN)
    layer.experts.down_proj.matrix = matrix(build, Quant.Q5_K, EXPERTS, HIDDEN, WIDTH)
    layer.shared_expert.gate_up_proj.matrix = matrix(build, Quant.Q8_0, 2 * WIDTH, HIDDEN)
    layer.shared_expert.down_proj.matrix = matrix(build, Quant.Q8_0, HIDDEN, WIDTH)
    return layer


def stored_bytes(quant: Quant, values: int) -> float:
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[quant]
    return values * block_bytes / block_values


def time_experts(batches: Sequence[int], bandwidth: float, favourites: int) -> None:
    """Every token chooses the `favourites`, and its other experts at random."""
    ours = [mixture(build_matrix, seed, favourites) for seed in range(LAYERS)]
    theirs = [mixture(gguf_stack.PluginMatrix, seed, favourites) for seed in range(LAYERS)]
    values = WIDTH * HIDDEN
    expert_bytes = stored_bytes(Quant.Q4_K, 2 * values) + stored_bytes(Quant.Q5_K, values)
    for tokens in batches:
        x, count = inputs(tokens, HIDDEN), LAYERS if tokens < 1000 else 2
        chosen = route(x, ours[0].router, ours[0].router_bias, TOP_K, 1.0)[0].unique().numel()
        size = chosen * expert_bytes + stored_bytes(Quant.Q8_0, 3 * values) + ours[0].router.nbytes
        floor = max(size / bandwidth, 6 * tokens * (TOP_K + 1) * values / FLOPS_PER_MICROSECOND)
        baseline = [partial(gguf_stack.mixture_of_experts, layer, x) for layer in theirs[:count]]
        print_case(
            f"experts with router and shared expert, {favourites} favourites, {tokens} tokens",
            floor,
            {"ours": [partial(layer, x) for layer in ours[:count]]},
            {"vllm-gguf-plugin": baseline.copy},
        )


def time_linears(
    label: str,
    quant: Quant,
    shapes: Sequence[tuple[int, int]],
    batches: Sequence[int],
    bandwidth: float,
) -> None:
    def run(matrices: list[Any], xs: list[torch.Tensor]) -> None:
        for one, x in zip(matrices, xs, strict=True):
            one.linear(x)

    ours, theirs = (
        [[matrix(build, quant, *shape) for shape in shapes] for _ in range(LAYERS)]
        for build in (build_matrix, gguf_stack.PluginMatrix)
    )
    values = sum(map(math.prod, shapes))
    for tokens in batches:
        xs, count = (
            [inputs(tokens, columns) for _, columns in shapes],
            LAYERS if tokens < 1000 else 2,
        )
        print_case(
            f"{label}, {quant.name}, {tokens} tokens",
            max(
                stored_bytes(quant, values) / bandwidth, 2 * tokens * values / FLOPS_PER_MICROSECOND
            ),
            {"ours": [partial(run, layer, xs) for layer in ours[:count]]},
            {"vllm-gguf-plugin": [partial(run, layer, xs) for layer in theirs[:count]].copy},
        )


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description="Time the quantized matrix products.")
    parser.add_argument("tokens", type=int, nargs="*", default=[1, 8, 32, 128, 4096])
    batches = parser.parse_args().tokens
    bandwidth = memory_bytes_per_microsecond()
    print_heading(bandwidth)
    for favourites in (0, TOP_K // 2):
        time_experts(batches, bandwidth, favourites)
    for quant in (Quant.Q8_0, Quant.Q4_K):
        time_linears("a layer's four linears", quant, LINEARS, batches, bandwidth)
    time_linears("output head", Quant.Q6_K, [HEAD], [n for n in batches if n < 1000], bandwidth)


if __name__ == "__main__":
    main()
