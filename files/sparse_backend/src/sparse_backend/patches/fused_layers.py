"""vLLM's decoder layer names its mixture of experts and its norm outright, with no hook for others.

A quantization method reaches only the routed experts, not the router and the shared expert that
ours fuses with them. So ours take the names for as long as a GGUF model is being built.
"""

from collections.abc import Callable
from typing import Any

from sparse_backend.layers.experts import MixtureOfExperts
from sparse_backend.layers.loader import GGUFLoader
from sparse_backend.layers.norm import OverlappingNorm
from sparse_backend.patches.checked import replaced


def with_our_layers_for_a_gguf(stock: Callable[..., Any]) -> Callable[..., Any]:
    from vllm.models.deepseek_v32.nvidia import model

    def create_model(loader: Any, *arguments: Any, **options: Any) -> Any:
        ours = {"DeepseekV2MoE": MixtureOfExperts, "RMSNorm": OverlappingNorm}
        with replaced(model, ours if isinstance(loader, GGUFLoader) else {}):
            return stock(loader, *arguments, **options)

    return create_model
