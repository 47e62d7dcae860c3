"""vLLM workers for the check of eight ranks."""

from pathlib import Path
from typing import Any

import torch
from vllm.distributed import get_tp_group
from vllm.v1.worker.gpu_worker import Worker

from devtools.gpu_check.sharing import share_gpus
from sparse_backend.gguf.plan import Plan
from sparse_backend.gguf.slices import SliceReader
from sparse_backend.matrices.build import build_matrix


class SharingWorker(Worker):
    def init_device(self) -> None:
        config = self.parallel_config
        config.assigned_physical_gpu_ids = share_gpus(self.rank, config.world_size)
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
