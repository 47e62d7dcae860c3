"""vLLM's CPU platform, less the compiled CPU kernels that the CUDA wheel lacks."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform

from sparse_backend.support import SUPPORT


class ReferenceCpuPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        """They are for Triton's CPU compiler. Here Triton's interpreter runs the kernels."""

    @classmethod
    def get_attn_backend_cls(cls, selected_backend: Any, *_settings: Any, **_more: Any) -> str:
        if selected_backend:
            return selected_backend.get_path()
        return "sparse_backend.cpu.dense_attention.DenseAttentionBackend"

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        module = "vllm.distributed.device_communicators.base_device_communicator"
        return f"{module}.DeviceCommunicatorBase"

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        """Unlike vLLM's own, schedules as on a GPU: in chunks, ahead, with cached prefixes."""
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "sparse_backend.cpu.worker.ReferenceCpuWorker"
        vllm_config.compilation_config.cudagraph_capture_sizes = []
        vllm_config.kernel_config.enable_jit_warmup = False


def register_gpu_models() -> None:
    """Left alone, vLLM builds GLM-5 from other classes on a CPU than on a GPU."""
    from vllm import ModelRegistry

    for model in SUPPORT["models"]:
        for name, implementation in model["classes"].items():
            ModelRegistry.register_model(name, implementation)
