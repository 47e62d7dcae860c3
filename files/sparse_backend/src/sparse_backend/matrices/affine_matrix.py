"""The affine types on a GPU: repacked once, with their integers unchanged, for Humming."""

from typing import Any

import torch
from humming import ops
from humming.transform import transform_humming_tensors
from torch import Tensor

from sparse_backend.gguf.affine import AFFINE_TYPES
from sparse_backend.gguf.blocks import Blocks
from sparse_backend.kernels.packed import linear
from sparse_backend.kernels.packed.dequantize import dequantize
from sparse_backend.kernels.packed.layout import Packed
from sparse_backend.matrices.humming_kernels import LINEAR_TOKENS, Kernels, kernels_for
from sparse_backend.matrices.matrix import Matrix, Routes
from sparse_backend.matrices.repack import Tables, repack

STREAM_K_LOCKS = 1024


def _repack_for_humming(blocks: Blocks, kernels: Kernels) -> Packed:
    def arrange(integers: Tensor, scales: Tensor, zeros: Tensor | None) -> Tables:
        tensors = {"weight": integers, "weight_scale": scales}
        tensors |= {} if zeros is None else {"zero_point": zeros}
        tensors = transform_humming_tensors(kernels.layer, tensors, already_padded=True)
        return tensors["weight"], tensors["weight_scale"], tensors.get("zero_point")

    bits = AFFINE_TYPES[blocks.type].bits
    return repack(blocks, torch.bfloat16, lambda chunk: ops.pack_weight(chunk, bits), arrange)


class AffineMatrix(Matrix):
    packed: Packed

    def __init__(self, blocks: Blocks) -> None:
        self.kernels = kernels_for(blocks.type, blocks.shape)
        self.packed = _repack_for_humming(blocks, self.kernels)
        self.rows = self.packed.rows
        self._locks = blocks.data.new_zeros(STREAM_K_LOCKS, dtype=torch.int32)

    def linear(self, x: Tensor) -> Tensor:
        if len(x) > LINEAR_TOKENS[-1]:  # cuBLAS is quicker, even after the detour
            return x @ dequantize(self.packed).T
        if linear.beats_humming(len(x), self.packed):
            return linear.linear(x, self.packed)
        return self._humming(x)

    def routed(self, x: Tensor, routes: Routes) -> Tensor:
        count = routes.ids.numel()
        sorted_ids, expert_ids, padded_count = routes.by_expert(self.kernels.block_rows(count))
        return self._humming(
            x,
            sorted_ids=sorted_ids,
            expert_ids=expert_ids,
            num_tokens_padded=padded_count,
            top_k=routes.per_row(x),
            valid_shape_m=count,
        )

    def _humming(self, x: Tensor, **routing: Any) -> Tensor:
        return ops.humming_gemm(
            inputs=x.contiguous(),
            weight=self.packed.words,
            weight_scale=self.packed.scales,
            zero_point=self.packed.zeros,
            locks=self._locks,
            **self.kernels.arguments,
            **routing,
        )
