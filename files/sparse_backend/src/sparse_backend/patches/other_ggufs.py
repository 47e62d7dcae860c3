"""Installing this plugin installs vllm-gguf-plugin, whose loader then takes `vllm serve x.gguf`.

With tensor parallelism, that loader gives every rank the first rank's rows of a fused layer, and
the server answers wrongly without an error.
"""

from collections.abc import Callable
from typing import Any

from sparse_backend.gguf.errors import ModelError
from sparse_backend.patches.checked import patch
from sparse_backend.plugin import GGUF_FORMAT


def _on_one_rank_only(load_model: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, vllm_config: Any, *arguments: Any, **options: Any) -> Any:
        if vllm_config.parallel_config.tensor_parallel_size > 1:
            raise ModelError(
                "vllm-gguf-plugin's loader answers wrongly with tensor parallelism. For GLM-5, "
                f"serve the GGUF's folder with --load-format {GGUF_FORMAT} --quantization "
                f"{GGUF_FORMAT}. For other models, use one GPU or their safetensors."
            )
        return load_model(self, vllm_config, *arguments, **options)

    return checked


def refuse_split_loading() -> None:
    patch(
        "vllm_gguf_plugin.loader:GGUFModelLoader.load_model",
        _on_one_rank_only,
        "self vllm_config model_config prefix",
        why="refuse a GGUF that would be split wrongly",
    )
