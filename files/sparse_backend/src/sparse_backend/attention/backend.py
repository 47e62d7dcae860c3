"""TRITON_MLA_SPARSE as vLLM sees it."""

from typing import Any, ClassVar

import torch
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.attention.sparse_mla_attention import SharedTopkIndicesBuffer
from vllm.v1.attention.backend import AttentionBackend, MLAAttentionImpl, MultipleOf
from vllm.v1.attention.backends.mla.sparse_utils import align_blocks_to_rows, flat_kv_row_view
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheSpec

from sparse_backend.attention.batch import Batch, BatchBuilder
from sparse_backend.kernels.cache import PAGE, ROW, Pages
from sparse_backend.kernels.sparse_mla.attention import Query, sparse_attention
from sparse_backend.support import SUPPORT, refuse_unsupported

logger = init_logger(f"vllm.{__name__}")  # vLLM prints only its own loggers


class TritonMLASparseBackend(AttentionBackend):
    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.bfloat16, torch.float16]
    supported_kv_cache_dtypes = SUPPORT["attention"]["flags"]["kv-cache-dtype"]["allowed"]

    @staticmethod
    def get_name() -> str:
        return "TRITON_MLA_SPARSE"

    @staticmethod
    def get_impl_cls() -> type["TritonMLASparseImpl"]:
        return TritonMLASparseImpl

    @staticmethod
    def get_builder_cls() -> type[BatchBuilder]:
        return BatchBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(
        kv_cache_spec: KVCacheSpec | None = None,
    ) -> list[int | MultipleOf]:
        return [PAGE]

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [ROW]

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        return align_blocks_to_rows(spec)

    @classmethod
    def is_mla(cls) -> bool:
        return True

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def supports_compute_capability(cls, capability: tuple[int, int]) -> bool:
        return tuple(capability) >= (8, 9)  # the indexer's cache is e4m3


class TritonMLASparseImpl(MLAAttentionImpl[Batch], SharedTopkIndicesBuffer):
    topk_indices_buffer: torch.Tensor
    is_sparse = True
    supports_dense_mha_prefill = False
    supports_pcp = False

    def __init__(
        self,
        *,
        num_heads: int,
        head_size: int,
        scale: float,
        kv_cache_dtype: str,
        kv_lora_rank: int,
        indexer: object | None = None,
        topk_indices_buffer: torch.Tensor | None = None,
        **unused: Any,
    ) -> None:
        refuse_unsupported("attention", get_current_vllm_config())
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = scale
        self.kv_cache_dtype = kv_cache_dtype
        self.kv_lora_rank = kv_lora_rank
        self.init_topk_indices_buffer(indexer, topk_indices_buffer)
        logger.info_once("Using TRITON_MLA_SPARSE attention with a Triton indexer.")

    def forward_mqa(
        self,
        q: Query,
        kv_c_and_k_pe_cache: torch.Tensor,
        attn_metadata: Batch,
        layer: Any,
        tokens: slice | None = None,
    ) -> tuple[torch.Tensor, None]:
        """`q` holds the batch's `tokens`: all of them, unless given."""
        batch = attn_metadata
        tokens = tokens or slice(batch.num_actual_tokens)
        rows, page_stride = flat_kv_row_view(kv_c_and_k_pe_cache, PAGE)
        out = sparse_attention(
            q,
            rows,
            self.topk_indices_buffer[tokens],
            self.scale,
            cache_scale=layer._k_scale,
            pages=Pages(batch.block_table, batch.requests[tokens], page_stride),
            lengths=batch.lengths[tokens],
        )
        return out, None
