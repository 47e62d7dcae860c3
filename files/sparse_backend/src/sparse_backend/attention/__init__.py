"""The vLLM attention backend TRITON_MLA_SPARSE, chosen with `--attention-backend CUSTOM`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.config import VllmConfig

_BACKEND = "sparse_backend.attention.backend.TritonMLASparseBackend"


def register() -> None:
    """Offer the backend to vLLM. With any other backend chosen, vLLM behaves as it ships."""
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    # Not under a name of its own: the engine unpickles its configuration before plugins load.
    register_backend(AttentionBackendEnum.CUSTOM, _BACKEND)


def precompile(vllm_config: "VllmConfig") -> int:
    """Compile every kernel that this configuration can launch into Triton's cache, and count them.

    It takes no GPU memory, so the previous release can go on serving.
    """
    import torch

    from sparse_backend.attention.shapes import model_shape
    from sparse_backend.kernels.device import cross_compile, gpu_of
    from sparse_backend.kernels.variants import call_every_variant

    if not is_chosen(vllm_config) or not torch.cuda.is_available():
        return 0
    gpu = gpu_of(torch.device("cuda", 0))
    with cross_compile(gpu) as kernels:
        call_every_variant(model_shape(vllm_config), gpu)
    return len(kernels)


def is_chosen(vllm_config: "VllmConfig") -> bool:
    backend = vllm_config.attention_config.backend
    return backend is not None and backend.name == "CUSTOM" and backend.get_path() == _BACKEND
