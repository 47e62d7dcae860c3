"""The entry points that vLLM calls in each of its processes."""

import os
import sys


def cpu_platform() -> str | None:
    """Only on request: a GPU host whose driver is broken must fail, not crawl."""
    if os.environ.get("SPARSE_BACKEND_CPU") == "1":
        return "sparse_backend.cpu.platform.ReferenceCpuPlatform"
    return None


def register() -> None:
    from vllm.model_executor.layers.quantization import register_quantization_config
    from vllm.model_executor.model_loader import register_model_loader

    from sparse_backend import attention
    from sparse_backend.layers.linear import GGUFQuantization
    from sparse_backend.layers.loader import GGUFLoader
    from sparse_backend.patches import table
    from sparse_backend.support import GGUF_FORMAT

    if cpu_platform():
        from sparse_backend.cpu.platform import register_gpu_models

        register_gpu_models()
    attention.register()
    table.apply(table.When.ALWAYS)
    if "uvicorn" in sys.modules:
        table.apply(table.When.API_SERVER)
    register_quantization_config(GGUF_FORMAT)(GGUFQuantization)
    register_model_loader(GGUF_FORMAT)(GGUFLoader)
