"""The affine types on a GPU: repacked once, with their integers unchanged, for Humming."""

from collections import defaultdict
from typing import Any

import torch
from humming import ops
from humming.transform import transform_humming_tensors

from sparse_backend.kernels.packed import linear
from sparse_backend.kernels.packed.dequantize import dequantize
from sparse_backend.kernels.packed.layout import Form, Packed
from sparse_backend.weights.affine import AFFINE_TYPES, scales_and_zeros
from sparse_backend.weights.blocks import Blocks
from sparse_backend.weights.humming_kernels import LINEAR_TOKENS, Kernels, kernels_for
from sparse_backend.weights.matrix import Matrix, Routes

STREAM_K_LOCKS = 1024


def repack(blocks: Blocks, kernels: Kernels) -> Packed:
    affine, padded_rows = AFFINE_TYPES[blocks.type], kernels.layer.shape_n
    rows, columns = blocks.shape[-2:]
    chunks = defaultdict(list)
    for chunk in blocks.padded(padded_rows).chunks():
        integers, scales, minimums = chunk.fields()
        scales, zeros = scales_and_zeros(scales, minimums)
        chunks["weight"].append(ops.pack_weight(integers.contiguous(), affine.bits))
        chunks["weight_scale"].append(scales)
        if zeros is not None:
            chunks["zero_point"].append(zeros)
    tensors = {name: torch.cat(chunks.pop(name)) for name in list(chunks)}
    tensors = transform_humming_tensors(kernels.layer, tensors, already_padded=True)
    form = Form(affine.bits, affine.group, affine.has_minimum, padded_rows, columns)
    return Packed(tensors["weight"], tensors["weight_scale"], tensors.get("zero_point"), form, rows)


class AffineMatrix(Matrix):
    packed: Packed

    def __init__(self, blocks: Blocks) -> None:
        self.kernels = kernels_for(blocks.type, blocks.shape)
        self.packed = repack(blocks, self.kernels)
        self.rows = self.packed.rows
        self._locks = blocks.data.new_zeros(STREAM_K_LOCKS, dtype=torch.int32)

    def linear(self, x: torch.Tensor) -> torch.Tensor:
        if len(x) > LINEAR_TOKENS[-1]:  # cuBLAS is quicker, even after the detour
            return x @ dequantize(self.packed).T
        if linear.beats_humming(len(x), self.packed):
            return linear.linear(x, self.packed)
        return self._humming(x)

    def routed(self, x: torch.Tensor, routes: Routes) -> torch.Tensor:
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

    def _humming(self, x: torch.Tensor, **routing: Any) -> torch.Tensor:
        return ops.humming_gemm(
            inputs=x.contiguous(),
            weight=self.packed.words,
            weight_scale=self.packed.scales,
            zero_point=self.packed.zeros,
            locks=self._locks,
            **self.kernels.arguments,
            **routing,
        )
