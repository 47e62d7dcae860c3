"""Ordinary causal attention in PyTorch. Triton's interpreter takes seconds a token for it."""

from typing import Any

import torch
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend, TritonAttentionImpl


class DenseAttentionImpl(TritonAttentionImpl):
    """The cache is [blocks, key heads, block size, key and value]."""

    @property
    def _is_plain(self) -> bool:
        extras = (self.alibi_slopes, self.sinks, self.logits_soft_cap or None)
        return (
            all(extra is None for extra in extras)
            and self.sliding_window == (-1, -1)
            and (self.attn_type, self.kv_cache_dtype) == ("decoder", "auto")
        )

    def do_kv_cache_update(
        self,
        layer: Any,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:
        if not self._is_plain:
            super().do_kv_cache_update(layer, key, value, kv_cache, slot_mapping)
            return
        (tokens,) = torch.nonzero(slot_mapping >= 0, as_tuple=True)
        slots, block_size = slot_mapping[tokens], kv_cache.shape[2]
        kv_cache[slots // block_size, :, slots % block_size] = torch.cat([key, value], -1)[tokens]

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Any,
        output: torch.Tensor,
        *scales: Any,
        **named_scales: Any,
    ) -> torch.Tensor:
        if attn_metadata is None or not self._is_plain:
            return super().forward(
                layer, query, key, value, kv_cache, attn_metadata, output, *scales, **named_scales
            )
        starts = attn_metadata.query_start_loc.tolist()
        for request, length in enumerate(attn_metadata.seq_lens.tolist()):
            tokens = slice(starts[request], starts[request + 1])
            blocks = attn_metadata.block_table[request, : -(-length // kv_cache.shape[2])]
            keys, values = kv_cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length].chunk(2, -1)
            queries = query[tokens].transpose(0, 1)
            visible = torch.ones(queries.shape[1], length, dtype=torch.bool).tril(
                length - queries.shape[1]
            )
            output[tokens] = torch.nn.functional.scaled_dot_product_attention(
                queries, keys, values, visible, scale=self.scale, enable_gqa=True
            ).transpose(0, 1)
        return output


class DenseAttentionBackend(TritonAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type[DenseAttentionImpl]:
        return DenseAttentionImpl
