"""vLLM workers for the check of eight ranks."""

import os
from pathlib import Path
from typing import Any

import torch
from vllm.distributed import get_tp_group
from vllm.distributed.device_communicators.pynccl_wrapper import NCCLLibrary
from vllm.v1.worker.gpu_worker import Worker

from sparse_backend.gguf.plan import Plan
from sparse_backend.gguf.slices import SliceReader
from sparse_backend.matrices.build import build_matrix

NCCL_WITH_SUSPEND = (2, 29, 7)


class SharingWorker(Worker):
    """Deals the ranks out over fewer GPUs. They take turns, so results count and times do not."""

    def init_device(self) -> None:
        # NCCL refuses two ranks on one device, unless it takes them for ranks on two hosts.
        os.environ["NCCL_HOSTID"] = f"rank-{self.rank}"
        ranks, gpus = self.parallel_config.world_size, torch.cuda.device_count()
        self.parallel_config.assigned_physical_gpu_ids = [rank % gpus for rank in range(ranks)]
        if torch.cuda.nccl.version() < NCCL_WITH_SUSPEND:  # vLLM would drop its communicator
            NCCLLibrary.exported_functions = [
                function
                for function in NCCLLibrary.exported_functions
                if function.name not in ("ncclCommSuspend", "ncclCommResume")
            ]
        super().init_device()


class Saboteur:
    """Extends a worker, to show that the check would notice one wrong slice."""

    def take_neighbours_slice(self: Any, rank: str, target: str) -> None:
        group, model = get_tp_group(), self.model_config
        if group.rank_in_group != int(rank):
            return
        plan = Plan.checked(Path(model.model), model.hf_config, group.world_size)
        (weight,) = (weight for weight in plan.weights if weight.target == target)
        reader = SliceReader(self.device, 1)
        parts = [reader.read(part) for part in plan.slices(weight, int(rank) + 1)]
        wrong: Any = build_matrix(parts, model.dtype).packed
        right = self.model_runner.get_model().get_submodule(target).matrix.packed
        with torch.inference_mode():  # in place, since the CUDA graphs hold the addresses
            for ours, theirs in zip(right.arguments()[0], wrong.arguments()[0], strict=True):
                ours.copy_(theirs)
