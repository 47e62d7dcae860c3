"""The IQ types, whose values come from tables, on vllm-gguf-plugin's kernels."""

import torch
from vllm_gguf_plugin import ops

from sparse_backend.gguf.blocks import Blocks, Quant
from sparse_backend.matrices.matrix import Matrix, Routes

MOST_VECTOR_TOKENS = 8
MOST_VECTOR_ROUTES = 512  # the vector kernel's launch grid overflows at 65,536
# The CUDA kernels are inexact for these, so they get the package's Triton kernels.
INEXACT_IN_CUDA = (Quant.IQ1_S, Quant.IQ3_S)


class CodebookMatrix(Matrix):
    def __init__(self, blocks: Blocks) -> None:
        self.data, self.type = blocks.data, int(blocks.type)
        self.rows, self.columns = blocks.shape[-2:]
        self._cuda_is_exact = blocks.type not in INEXACT_IN_CUDA

    def linear(self, x: torch.Tensor) -> torch.Tensor:
        if self._cuda_is_exact and len(x) <= MOST_VECTOR_TOKENS:
            return ops.ggml_mul_mat_vec_a8(self.data, x.contiguous(), self.type, self.rows)
        dequantize = ops.ggml_dequantize if self._cuda_is_exact else ops.ggml_dequantize_triton
        return x @ dequantize(self.data, self.type, self.rows, self.columns, x.dtype).T

    def routed(self, x: torch.Tensor, routes: Routes) -> torch.Tensor:
        top_k, tokens = routes.per_row(x), len(x)
        if self._cuda_is_exact and routes.ids.numel() <= MOST_VECTOR_ROUTES:
            return ops.ggml_moe_a8_vec(
                x, self.data, routes.ids, top_k, self.type, self.rows, tokens
            )
        by_expert = routes.by_expert(ops.get_triton_moe_block_m(self.type))
        return ops.ggml_moe_a8_triton(x, self.data, *by_expert, self.type, self.rows, top_k, tokens)
