"""vLLM's decoder layer names its mixture of experts and its norm outright, with no hook for others.

A quantization method reaches only the routed experts, not the router and the shared expert that
ours fuses with them. So ours take the names for as long as a GGUF model is being built.
"""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from sparse_backend.layers.experts import MixtureOfExperts
from sparse_backend.layers.norm import OverlappingNorm
from sparse_backend.patches.checked import require

_MODULE = "vllm.models.deepseek_v32.nvidia.model"


def building_fused_layers() -> AbstractContextManager[Any]:
    require(
        f"{_MODULE}:DeepseekV2MoE",
        "config parallel_config quant_config reduce_results prefix routed_scale_mode",
        why="run the router and all experts of a GGUF as one layer",
    )
    require(f"{_MODULE}:RMSNorm.forward_cuda", "self x residual", why="overlap the norms")
    return mock.patch.multiple(_MODULE, DeepseekV2MoE=MixtureOfExperts, RMSNorm=OverlappingNorm)
