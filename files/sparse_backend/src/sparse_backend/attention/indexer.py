"""The indexer: our scores, then vLLM's top-k."""

from collections.abc import Iterator
from typing import Any

import torch
from vllm import envs
from vllm.config import VllmConfig
from vllm.model_executor.layers.indexer_topk import RADIX_TOPK_WORKSPACE_SIZE, get_indexer_topk
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.models.deepseek_v2 import DeepseekV32IndexerCache
from vllm.models.deepseek_v32.attention import DeepseekV32Indexer
from vllm.utils.math_utils import round_up
from vllm.v1.attention.backends.mla.indexer import DeepseekV32IndexerBackend
from vllm.v1.worker.workspace import current_workspace_manager

from sparse_backend.attention.batch import Batch, BatchBuilder
from sparse_backend.kernels.indexer import (
    ScoreInputs,
    indexer_scores_reference,
    score_decode,
    score_prefill,
    top_positions_reference,
)
from sparse_backend.kernels.thin_product import product

_PERSISTENT_TOP_K_SIZES = (512, 1024, 2048)
_ROW_ALIGNMENT = 256  # scores; the strictest that any of vLLM's top-k kernels asks for


class TritonIndexerBackend(DeepseekV32IndexerBackend):
    """vLLM's indexer cache without its DeepGEMM schedule."""

    @staticmethod
    def get_builder_cls() -> type[BatchBuilder]:  # type: ignore[override]  # any builder will do
        return BatchBuilder

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        return False


class TritonIndexerCache(DeepseekV32IndexerCache):
    def get_attn_backend(self) -> type[TritonIndexerBackend]:
        return TritonIndexerBackend


class ThinLinearMethod(UnquantizedLinearMethod):
    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        assert bias is None
        out = x.new_empty(len(x), len(layer.weight))
        product(x.contiguous()[:, None], layer.weight.T[None], out[:, None])
        return out


class TritonIndexer(DeepseekV32Indexer):
    wk_weights_proj: Any
    topk_indices_buffer: torch.Tensor
    indexer_cache_cls = TritonIndexerCache

    def __init__(self, vllm_config: VllmConfig, *args: Any, **kwargs: Any) -> None:
        super().__init__(vllm_config, *args, **kwargs)
        requested = vllm_config.kernel_config.sparse_indexer_topk_backend
        self.top_k_backend = portable_top_k(requested, self.topk_tokens)
        get_indexer_topk(self.top_k_backend)  # built once, while the configuration is readable
        self.wk_weights_proj.quant_method = ThinLinearMethod()

    def reserve_memory(self, device: torch.device) -> None:
        """Show vLLM's memory profile the most that a layer takes."""
        current_workspace_manager().get_simultaneous(((RADIX_TOPK_WORKSPACE_SIZE,), torch.uint8))
        torch.empty(scratch_budget(), dtype=torch.uint8, device=device)

    def select(self, q: torch.Tensor, weights: torch.Tensor, batch: Batch) -> None:
        """Write each token's top-k positions, and then -1, into the buffer that layers share."""
        select_positions(
            q,
            weights,
            self.k_cache.kv_cache,
            batch,
            self.topk_indices_buffer[:, : self.topk_tokens],
            self.max_model_len,
            self.top_k_backend,
        )


def portable_top_k(requested: str, top_k: int) -> str:
    """vLLM's "auto" picks a kernel on Hopper that sm_120 lacks; these two run on both."""
    if requested not in ("auto", "persistent"):
        return requested
    return "persistent" if top_k in _PERSISTENT_TOP_K_SIZES else "per_row"


def select_positions(
    q: torch.Tensor,
    weights: torch.Tensor,
    cache: torch.Tensor,
    batch: Batch,
    out: torch.Tensor,
    max_model_len: int,
    top_k_backend: str,
) -> None:
    inputs = ScoreInputs(q, weights, cache, batch.block_table, batch.requests, batch.lengths)
    if q.is_cpu:
        for tokens, _ in score_chunks(0, batch.num_actual_tokens, batch.max_seq_len):
            top_positions_reference(indexer_scores_reference(inputs.of_tokens(tokens)), out[tokens])
        return

    # A token that sees no more than top_k positions takes them all, and needs no scores.
    top_k = out.shape[1]
    rank = get_indexer_topk(top_k_backend)
    # A captured graph must fit any later context.
    for tokens, shape in score_chunks(0, batch.num_decode_tokens, max_model_len):
        scores = weights.new_empty(shape)
        score_decode(inputs.of_tokens(tokens), out=scores, skip_up_to=top_k)
        rank(scores, batch.lengths[tokens, None], 1, out[tokens], top_k, batch.max_seq_len)
        del scores  # before the next chunk's are allocated
    if not batch.prefills:
        return
    longest = max(prefill.context for prefill in batch.prefills)
    for tokens, shape in score_chunks(batch.num_decode_tokens, batch.num_actual_tokens, longest):
        scores = weights.new_empty(shape)
        if longest > top_k:
            score_prefill(inputs.of_tokens(tokens), out=scores, skip_up_to=top_k)
        rank.forward_prefill(scores, None, batch.lengths[tokens], out[tokens], top_k)
        del scores


def score_chunks(start: int, end: int, context: int) -> Iterator[tuple[slice, tuple[int, int]]]:
    """Runs of tokens, and the shape of their scores, each within the memory budget."""
    width = round_up(max(context, 1), _ROW_ALIGNMENT)
    step = max(1, scratch_budget() // (width * torch.float32.itemsize))
    for first in range(start, end, step):
        count = min(step, end - first)
        yield slice(first, first + count), (count, width)


def scratch_budget() -> int:
    """The bytes that the scores may take, and after them a masked pass."""
    return envs.VLLM_SPARSE_INDEXER_MAX_LOGITS_MB * 2**20
