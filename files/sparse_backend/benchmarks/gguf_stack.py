"""The baseline: vllm-gguf-plugin's kernels, and vLLM's Triton decode kernel for attention.

That package cannot load GLM-5, so its kernels run here behind our loader.
"""

from collections.abc import Sequence
from typing import Any

import torch
from vllm import _custom_ops as vllm_ops
from vllm_gguf_plugin.quantization.fused_moe import _fused_moe_gguf
from vllm_gguf_plugin.quantization.linear import _fused_mul_mat_gguf

from sparse_backend.gguf.blocks import Blocks

SIGMOID = 1
DECODE_SPLITS, MOST_SPLIT_TOKENS, PREFILL_SPLITS = 32, 16, 4


class PluginMatrix:
    def __init__(self, parts: Sequence[Blocks], dtype: torch.dtype = torch.bfloat16) -> None:
        (self.type,) = {int(part.type) for part in parts}
        self.data = torch.cat([part.data for part in parts], -2)
        self.rows = self.data.shape[-2]

    def linear(self, x: torch.Tensor) -> torch.Tensor:
        return _fused_mul_mat_gguf(x.contiguous(), self.data, self.type)


def mixture_of_experts(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """For a MixtureOfExperts that holds PluginMatrix weights."""
    logits = torch.mm(x, layer.router.T, out_dtype=torch.float32)
    weights, ids = vllm_ops.grouped_topk(
        logits, 1, 1, layer.top_k, True, layer.scale, layer.router_bias, SIGMOID
    )
    up, down = layer.experts.gate_up_proj.matrix, layer.experts.down_proj.matrix
    routed = _fused_moe_gguf(x, up.data, down.data, weights, ids, up.type, down.type, "silu")
    hidden = x.new_empty(len(x), up.rows // 2)
    torch.ops._C.silu_and_mul(hidden, layer.shared_expert.gate_up_proj.matrix.linear(x))
    return routed.add_(layer.shared_expert.down_proj.matrix.linear(hidden))


def block_table_attention(
    impl: Any,
    q: tuple[torch.Tensor, torch.Tensor],
    cache: torch.Tensor,
    indices: torch.Tensor,
    counts: torch.Tensor,
    *,
    layer: Any,
    block_size: int,
    is_decode: bool,
) -> tuple[torch.Tensor, None]:
    from vllm.v1.attention.backends.mla.sparse_utils import flat_kv_row_view
    from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd

    pages = flat_kv_row_view(cache, block_size)[0][:, None, None]
    tokens, heads, latent = q[0].shape
    splits = DECODE_SPLITS if tokens <= MOST_SPLIT_TOKENS else PREFILL_SPLITS
    out, sums = q[0].new_empty(tokens, heads, latent), q[0].new_empty(tokens, heads)
    partials = out.new_empty(tokens, heads, splits, latent + 1, dtype=torch.float32)
    decode_attention_fwd(
        torch.cat(q, -1), pages, pages[..., :latent], out, sums, indices, counts, partials, splits,
        impl.scale, k_scale=layer._k_scale, v_scale=layer._k_scale, is_mla=True,
    )  # fmt: skip
    return out, None
