"""vLLM's CPU worker, with what it lacks to run GLM-5's GPU code from the CUDA wheel."""

from typing import Any

import torch
from vllm.utils import torch_utils
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
from vllm.v1.worker.cpu_worker import CPUWorker

from sparse_backend.cpu.rounding import round_as_a_gpu_does
from sparse_backend.patches.checked import patch

FP8_CAPABILITY = (8, 9)  # the oldest with e4m3, so no kernel asks for a newer GPU's features


def _do_nothing(*_arguments: Any) -> None:
    pass


class ReferenceCpuWorker(CPUWorker):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # The CPU wheel's operator binds memory to a NUMA node.
        self._operators = torch.library.Library("_C", "FRAGMENT")
        self._operators.define("init_cpu_memory_env(int[] nodes) -> ()")
        self._operators.impl("init_cpu_memory_env", _do_nothing, "CompositeExplicitAutograd")
        stream = torch_utils._StreamPlaceholder
        stream.wait_event = stream.wait_stream = _do_nothing
        torch.cuda.get_device_capability = lambda device=None: FP8_CAPABILITY
        round_as_a_gpu_does()
        patch(
            "vllm.v1.sample.ops.topk_topp_sampler:apply_top_k_top_p_cpu",
            lambda _: apply_top_k_top_p_pytorch,
            "logits k p",
            why="sample with top-k and top-p, whose operators only the CPU wheel has",
        )
        super().__init__(*arguments, **options)
