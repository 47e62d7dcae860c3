"""vLLM's CPU worker, with what it lacks to run GLM-5's GPU code from the CUDA wheel."""

from typing import Any

import torch
from vllm.v1.worker.cpu_worker import CPUWorker

from sparse_backend.cpu.rounding import round_as_a_gpu_does
from sparse_backend.patches import table

FP8_CAPABILITY = (8, 9)  # the oldest with e4m3, so no kernel asks for a newer GPU's features


def _do_nothing(*_arguments: Any) -> None:
    pass


class ReferenceCpuWorker(CPUWorker):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # The CPU wheel's operator binds memory to a NUMA node.
        self._operators = torch.library.Library("_C", "FRAGMENT")
        self._operators.define("init_cpu_memory_env(int[] nodes) -> ()")
        self._operators.impl("init_cpu_memory_env", _do_nothing, "CompositeExplicitAutograd")
        torch.cuda.get_device_capability = lambda device=None: FP8_CAPABILITY
        round_as_a_gpu_does()
        table.apply(table.When.CPU_WORKER)
        super().__init__(*arguments, **options)
