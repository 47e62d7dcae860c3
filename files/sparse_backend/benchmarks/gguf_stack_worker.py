"""A vLLM worker that serves on the baseline's kernels."""

from typing import Any
from unittest import mock

from vllm.v1.attention.backends.mla.flashattn_mla_sparse import FlashAttnMLASparseImpl
from vllm.v1.worker.gpu_worker import Worker

from benchmarks import gguf_stack
from sparse_backend.layers import loader
from sparse_backend.layers.experts import MixtureOfExperts


class GGUFStackWorker(Worker):
    def load_model(self, *arguments: Any, **options: Any) -> None:
        mock.patch.object(loader, "build_matrix", gguf_stack.PluginMatrix).start()
        mock.patch.object(loader, "_warm_up").start()  # it launches our kernels
        mock.patch.object(MixtureOfExperts, "forward", gguf_stack.mixture_of_experts).start()
        attention = gguf_stack.block_table_attention
        mock.patch.object(FlashAttnMLASparseImpl, "_forward_mqa_kernel", attention).start()
        super().load_model(*arguments, **options)
