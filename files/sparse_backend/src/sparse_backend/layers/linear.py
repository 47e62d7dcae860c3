"""`--quantization glm_gguf`: linear layers that allocate nothing until the loader fills them."""

from typing import Any

import torch
from vllm.model_executor.layers.linear import LinearBase, LinearMethodBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from sparse_backend.support import GGUF_FORMAT

# vLLM takes the weights of these apart, or fuses them, as plain tensors.
PLAIN_LINEARS = (".kv_b_proj", ".indexer.wk")


class GGUFLinearMethod(LinearMethodBase):
    def create_weights(
        self,
        layer: torch.nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        *_sizes: Any,
        **_attributes: Any,
    ) -> None:
        self.shape = (sum(output_partition_sizes), input_size_per_partition)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        out = layer.matrix.linear(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        return out if bias is None else out + bias


class GGUFQuantization(QuantizationConfig):
    def get_name(self) -> Any:  # vLLM's type lists only its own
        return GGUF_FORMAT

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        from vllm.platforms import current_platform

        return [torch.bfloat16, torch.float32] if current_platform.is_cpu() else [torch.bfloat16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "GGUFQuantization":
        return cls()

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> Any:
        """config.json may describe its own checkpoint's FP8 or NVFP4. The GGUF has neither."""
        if user_quant != GGUF_FORMAT:
            return None
        vars(hf_config).pop("quantization_config", None)  # or it would choose the cache's type
        return GGUF_FORMAT

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> LinearMethodBase | None:
        if prefix.endswith(PLAIN_LINEARS):
            return UnquantizedLinearMethod()
        return GGUFLinearMethod() if isinstance(layer, LinearBase | ParallelLMHead) else None
