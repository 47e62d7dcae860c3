"""Installing this plugin installs vllm-gguf-plugin, whose loader then takes `vllm serve x.gguf`.

With tensor parallelism, that loader gives every rank the first rank's rows of a fused layer, and
the server answers wrongly without an error.
"""

from collections.abc import Callable
from typing import Any

from sparse_backend.errors import ModelError
from sparse_backend.support import GGUF_FORMAT


def on_one_rank_only(load_model: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, vllm_config: Any, *arguments: Any, **options: Any) -> Any:
        if vllm_config.parallel_config.tensor_parallel_size > 1:
            raise ModelError(
                "vllm-gguf-plugin's loader answers wrongly with tensor parallelism. For GLM-5, "
                f"serve the GGUF's folder with --load-format {GGUF_FORMAT} --quantization "
                f"{GGUF_FORMAT}. For other models, use one GPU or their safetensors."
            )
        return load_model(self, vllm_config, *arguments, **options)

    return checked
