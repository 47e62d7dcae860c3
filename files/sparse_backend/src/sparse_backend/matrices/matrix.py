"""What a layer asks of a weight matrix, whatever its type, and the unquantized kinds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import triton.language as tl
from vllm.model_executor.layers.fused_moe.fused_moe import invoke_fused_moe_triton_kernel
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size

from sparse_backend.kernels.packed.layout import Packed

FLOAT_EXPERT_TILES = {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}

Sorted = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Routes:
    """The experts that a batch has chosen, [tokens, top_k]."""

    def __init__(self, ids: torch.Tensor, experts: int) -> None:
        self.ids = ids
        self.experts = experts
        self._sorted: dict[int, Sorted] = {}

    def by_expert(self, block: int) -> Sorted:
        """Routes sorted and padded into blocks, each block's expert, and the padded count."""
        if block not in self._sorted:
            self._sorted[block] = moe_align_block_size(self.ids, block, self.experts)
        return self._sorted[block]

    def per_row(self, x: torch.Tensor) -> int:
        return self.ids.numel() // len(x)


class Matrix(ABC):
    """[rows, columns] for a linear layer, or [experts, rows, columns]."""

    rows: int
    packed: Packed | None = None  # for kernels that fuse several products

    @abstractmethod
    def linear(self, x: torch.Tensor) -> torch.Tensor:
        """`x @ matrix.T`."""

    @abstractmethod
    def routed(self, x: torch.Tensor, routes: Routes) -> torch.Tensor:
        """One output row for each route. `x` has a row for each token, or for each route."""


class FloatMatrix(Matrix):
    """F32, F16 and BF16 tensors, and every type on the CPU, in the model's dtype."""

    def __init__(self, values: torch.Tensor) -> None:
        self.values = values
        self.rows = values.shape[-2]

    def linear(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.values.T

    def routed(self, x: torch.Tensor, routes: Routes) -> torch.Tensor:
        out = x.new_empty(routes.ids.numel(), self.rows)
        if x.is_cuda:
            invoke_fused_moe_triton_kernel(
                x, self.values, out.view(len(x), -1, self.rows), None, None, None,
                *routes.by_expert(FLOAT_EXPERT_TILES["BLOCK_SIZE_M"]), mul_routed_weight=False,
                top_k=routes.per_row(x), config=FLOAT_EXPERT_TILES, compute_type=tl.bfloat16,
                use_fp8_w8a8=False, use_int8_w8a8=False, use_int8_w8a16=False,
                use_int4_w4a16=False, per_channel_quant=False,
            )  # fmt: skip
            return out
        ids = routes.ids.flatten()
        for expert in ids.unique():
            (chosen,) = torch.nonzero(ids == expert, as_tuple=True)
            out[chosen] = x[chosen // routes.per_row(x)] @ self.values[expert].T
        return out


class StackedMatrix(Matrix):
    """A fused layer whose parts have different types."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts = parts
        self.rows = sum(part.rows for part in parts)

    def linear(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([part.linear(x) for part in self.parts], 1)

    def routed(self, x: torch.Tensor, routes: Routes) -> torch.Tensor:
        return torch.cat([part.routed(x, routes) for part in self.parts], 1)
