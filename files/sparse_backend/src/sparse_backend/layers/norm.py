"""vLLM's norm, on a kernel that lets the next matrix product load its weights meanwhile."""

from typing import Any

import torch
from vllm.model_executor.layers.layernorm import RMSNorm

from sparse_backend.kernels.norm import add_and_normalize


class OverlappingNorm(RMSNorm):
    def forward(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> Any:
        if residual is None or not x.is_cuda:
            return super().forward(x, residual)
        return add_and_normalize(x, residual, self.weight, self.variance_epsilon)
