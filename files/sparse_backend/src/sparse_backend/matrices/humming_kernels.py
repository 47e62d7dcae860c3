"""The Humming kernels that a type and shape need."""

import json
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from gguf import GGMLQuantizationType as Quant
from humming.config import LayerConfig
from humming.kernel.humming import HummingKernel
from humming.tune import get_heuristics_config

from sparse_backend.matrices.repack import form_of

# Humming would compile a kernel for every 8 more tokens, at 1 to 3 s each. These sizes get one,
# which also serves the batches below it.
LINEAR_TOKENS = (32, 64, 128, 256, 512)
EXPERT_ROUTES = (1024, 2048, 4096, 8192, 16384, 32768, 65536)
UNBOUNDED = 1 << 30
WIDEST_TMA_BOX = 256
HOPPER = 90

Tuning = list[tuple[int, int, dict[str, Any]]]  # settings for batches in (low, high]


@dataclass(frozen=True)
class Kernels:
    layer: LayerConfig
    tuning: Tuning
    arguments: dict[str, str]  # the same, as Humming's calls take it

    def compile(self, gpu: int) -> None:
        HummingKernel.prepare_kernels(**self.arguments, device=gpu)

    def block_rows(self, routes: int) -> int:
        return next(c["block_shape"][0] for low, high, c in self.tuning if low < routes <= high)


def _settings(layer: LayerConfig, size: int, gemm_type: str) -> dict[str, Any]:
    settings = get_heuristics_config(layer, shape_m=size, gemm_type=gemm_type)
    if layer.sm_version == HOPPER:  # overlap launches, as Humming does by itself on sm_120
        settings = settings | {"use_pdl": True}
    if (
        layer.has_zero_point
        and settings.get("use_tma")
        and settings["block_shape"][1] > WIDEST_TMA_BOX
    ):
        # Humming would ask for a tile's float zero points as one box, and fail at launch.
        return settings | {"use_tma_bzp": False}
    return settings


@cache
def kernels_for(quant: Quant, shape: tuple[int, ...]) -> Kernels:
    """For the current GPU, and a matrix [rows, columns] or [experts, rows, columns]."""
    form = form_of(quant, shape)
    *experts, rows, columns = shape
    layer = LayerConfig(
        shape_n=form.padded_rows,
        pad_shape_n=form.padded_rows - rows,
        shape_k=columns,
        num_experts=experts[0] if experts else 0,
        a_dtype="bfloat16",
        b_dtype=f"uint{form.bits}",
        c_dtype="bfloat16",
        bs_dtype="bfloat16",
        weight_scale_group_size=form.group,
        has_zero_point=form.has_zeros,
        is_fp_zero_point=form.has_zeros,
    )
    gemm_type = "indexed" if experts else "dense"
    sizes = EXPERT_ROUTES if experts else LINEAR_TOKENS
    edges = (0, *sizes[:-1], UNBOUNDED)
    tuning = [
        (low, high, _settings(layer, size, gemm_type))
        for (low, high), size in zip(pairwise(edges), sizes, strict=True)
    ]
    arguments = {
        "layer_config": layer.to_str(),
        "compute_config": json.dumps({"gemm_type": gemm_type}),
        "tuning_config": json.dumps(tuning),
    }
    return Kernels(layer, tuning, arguments)
