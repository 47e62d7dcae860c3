"""vLLM's attention layer for GLM-5, with our indexer and kernels after its projections."""

from typing import Any

import torch
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention.attention import get_attention_context
from vllm.model_executor.layers.attention.kv_transfer_utils import maybe_transfer_kv_layer
from vllm.models.deepseek_v32.attention import DeepseekV32Attention
from vllm.platforms import current_platform
from vllm.v1.attention.backends.mla.sparse_utils import flat_kv_row_view

from sparse_backend.attention.backend import TritonMLASparseImpl
from sparse_backend.attention.batch import Batch, Prefill
from sparse_backend.attention.indexer import TritonIndexer, scratch_budget
from sparse_backend.attention.shapes import model_shape
from sparse_backend.kernels.cache import LATENT, PAGE, Pages
from sparse_backend.kernels.device import gpu_of
from sparse_backend.kernels.masked_mha import (
    UpProjections,
    beats_gathering,
    masked_attention,
    workspace_bytes,
)
from sparse_backend.kernels.thin_product import product
from sparse_backend.kernels.variants import load_variants


class TritonSparseAttention(DeepseekV32Attention):
    indexer_cls = TritonIndexer
    # vLLM sets these.
    indexer: TritonIndexer | None
    impl: TritonMLASparseImpl  # type: ignore[assignment]  # vLLM's type leaves MLA out
    W_UK_T: torch.Tensor
    W_UV: torch.Tensor
    _k_scale: torch.Tensor

    def __init__(self, vllm_config: VllmConfig, *args: Any, **kwargs: Any) -> None:
        super().__init__(vllm_config, *args, **kwargs)
        self._shape = model_shape(vllm_config)
        if current_platform.is_cuda():
            load_variants(self._shape)

    def _should_prepare_mqa_query(self, *_batch: Any) -> bool:
        return False  # done below, and only for tokens that are gathered

    @eager_break_during_capture
    @maybe_transfer_kv_layer
    def _sparse_indexer_and_attn(
        self,
        positions: torch.Tensor,
        q_c: torch.Tensor,
        q_nope: torch.Tensor,
        q_pe: torch.Tensor,
        index_q_fp8: torch.Tensor,
        index_k: torch.Tensor | None,
        index_weights_out: torch.Tensor,
        kv_c: torch.Tensor,
        k_pe: torch.Tensor,
        ql_nope: torch.Tensor,
        mqa_q: torch.Tensor,  # q_pe, rotated
        output: torch.Tensor,
        layer_name: str,
    ) -> None:
        batch, _, cache, _ = get_attention_context(layer_name)
        if batch is None or batch.num_actual_tokens == 0:
            if batch is None and self.indexer is not None and not output.is_cpu:
                self.indexer.reserve_memory(output.device)
            output.zero_()
            return
        if self.indexer is not None and not self.skip_topk:
            index_batch, *_ = get_attention_context(self.indexer.k_cache.prefix)
            self.indexer.select(index_q_fp8, index_weights_out, index_batch)

        out = output.view(-1, self.num_local_heads, self.v_head_dim)
        done = 0

        def gather_up_to(end: int) -> None:
            if end > done:
                tokens = slice(done, end)
                q_latent = q_nope.new_empty(end - done, self.num_local_heads, LATENT)
                product(q_nope[tokens], self.W_UK_T, q_latent)
                q = q_latent, mqa_q[tokens]
                latent, _ = self.impl.forward_mqa(q, cache, batch, self, tokens)
                product(latent, self.W_UV, out[tokens])

        for prefill in batch.prefills:
            if self._prefers_mask(prefill, output.device):
                gather_up_to(prefill.tokens.start)
                self._attend_masked(q_nope, mqa_q, cache, batch, prefill, out)
                done = prefill.tokens.stop
        gather_up_to(batch.num_actual_tokens)

    def _prefers_mask(self, prefill: Prefill, device: torch.device) -> bool:
        size = prefill.tokens.stop - prefill.tokens.start, self.num_local_heads, prefill.context
        return (
            device.type != "cpu"
            and self._shape.allows_mask
            and workspace_bytes(*size) <= scratch_budget()
            and beats_gathering(*size, self._shape.top_k, gpu_of(device))
        )

    def _attend_masked(
        self,
        q_nope: torch.Tensor,
        q_rope: torch.Tensor,
        cache: torch.Tensor,
        batch: Batch,
        prefill: Prefill,
        out: torch.Tensor,
    ) -> None:
        tokens = prefill.tokens
        rows, page_stride = flat_kv_row_view(cache, PAGE)
        masked_attention(
            (q_nope[tokens], q_rope[tokens]),
            rows,
            self.impl.topk_indices_buffer[tokens],
            self.scale,
            UpProjections(self.W_UK_T, self.W_UV),
            Pages(batch.block_table, batch.requests[tokens], page_stride),
            batch.lengths[tokens],
            prefill.context,
            out[tokens],
            self._k_scale,
        )
