"""What attention and the indexer need to know about one step's batch."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
from vllm.config import VllmConfig
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionMetadata,
    AttentionMetadataBuilder,
    CommonAttentionMetadata,
)
from vllm.v1.kv_cache_interface import AttentionSpec

from sparse_backend.kernels.token_places import place_tokens


class Prefill(NamedTuple):
    request: int
    tokens: slice
    context: int  # no token of the request sees more positions


@dataclass
class Batch(AttentionMetadata):
    """Decode tokens, then the prefills' tokens, then padding."""

    num_actual_tokens: int  # padding included
    num_decode_tokens: int
    prefills: list[Prefill]
    max_seq_len: int
    block_table: torch.Tensor
    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    requests: torch.Tensor  # of each token
    lengths: torch.Tensor  # the positions that each token sees; 0 for padding
    prefill: None = None  # keeps vLLM's layer off its own dense prefill, which differs by GPU


class BatchBuilder(AttentionMetadataBuilder[Batch]):
    reorder_batch_threshold: int
    _cudagraph_support: ClassVar[AttentionCGSupport] = AttentionCGSupport.UNIFORM_BATCH
    supports_draft_decode_metadata_update = True

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True)
        # CUDA graphs keep these addresses.
        capacity = vllm_config.scheduler_config.max_num_batched_tokens
        self._requests = torch.zeros(capacity, dtype=torch.int32, device=device)
        self._lengths = torch.zeros_like(self._requests)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Batch:
        common = common_attn_metadata
        prefills = self._prefills(common)
        tokens = common.num_actual_tokens
        batch = Batch(
            num_actual_tokens=tokens,
            num_decode_tokens=prefills[0].tokens.start if prefills else tokens,
            prefills=prefills,
            max_seq_len=common.max_seq_len,
            block_table=common.block_table_tensor,
            query_start_loc=common.query_start_loc,
            seq_lens=common.seq_lens,
            requests=self._requests[:tokens],
            lengths=self._lengths[:tokens],
        )
        self.update_draft_decode_metadata(batch)
        return batch

    def update_draft_decode_metadata(self, metadata: Batch) -> None:
        place_tokens(
            metadata.query_start_loc, metadata.seq_lens, metadata.requests, metadata.lengths
        )

    def _prefills(self, common: CommonAttentionMetadata) -> list[Prefill]:
        """Every request from the first one with more tokens than a decode step has."""
        if common.max_query_len <= self.reorder_batch_threshold:
            return []
        starts = common.query_start_loc_cpu.tolist()
        bounds = common.seq_lens_cpu_upper_bound
        contexts = [common.max_seq_len] * len(starts) if bounds is None else bounds.tolist()
        prefills: list[Prefill] = []
        for request, (start, end) in enumerate(pairwise(starts)):
            if end - start > (0 if prefills else self.reorder_batch_threshold):
                prefills.append(Prefill(request, slice(start, end), contexts[request]))
        return prefills
