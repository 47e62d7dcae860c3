"""One step of the layer after its projections, on a batch that takes every route."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import triton

from sparse_backend.attention import layer as layer_module
from sparse_backend.attention.backend import TritonMLASparseImpl
from sparse_backend.attention.layer import TritonSparseAttention
from sparse_backend.kernel_benchmark.inputs import causal_choice, latent_cache, up_projections
from sparse_backend.kernels.cache import PAGE, ROPE, Layout, Pages
from sparse_backend.kernels.device import H100, RTX_PRO_6000
from sparse_backend.kernels.masked_mha import (
    HEAD_DIM,
    beats_gathering,
    masked_attention,
    masked_attention_reference,
)
from sparse_backend.kernels.sparse_mla.attention import sparse_attention_reference
from sparse_backend.kernels.variants import ModelShape, load_variants

HEADS, TOP_K, SCALE = 8, 128, 0.1


def bare_layer(shape, positions, device):
    """A layer that reuses another's top-k, without the weights that come before attention."""
    impl = object.__new__(TritonMLASparseImpl)
    impl.scale, impl.topk_indices_buffer = SCALE, positions
    layer = object.__new__(TritonSparseAttention)
    up = up_projections(HEADS, shape.dtype, device)
    vars(layer).update(
        _shape=shape, impl=impl, indexer=None, scale=SCALE, num_local_heads=HEADS,
        v_head_dim=HEAD_DIM, W_UK_T=up.keys, W_UV=up.values,
        _k_scale=torch.tensor(0.75, device=device),
    )  # fmt: skip
    return layer


@pytest.mark.parametrize("layout", Layout, ids=lambda layout: layout.name)
def test_mixed_batch_is_right_and_compiles_nothing(layout, device, build_batch, monkeypatch):
    shape = ModelShape(HEADS, layout, top_k=TOP_K)
    if device == "cuda":
        load_variants(shape)
    compiled = mock.Mock()
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", compiled)
    requests = [(1, 300), (1, 7), (150, 200), (9, 400), (140, 140), (131, 260)]
    batch = build_batch(requests, padding=3, device=device)
    positions = causal_choice(batch.lengths, TOP_K)
    rows = latent_cache(batch.block_table.numel() * PAGE, layout, shape.dtype, device)
    layer = bare_layer(shape, positions, device)
    q = torch.randn(len(positions), HEADS, HEAD_DIM, dtype=shape.dtype, device=device)
    q_nope, q_rope = q[..., :-ROPE], q[..., -ROPE:].contiguous()
    q_latent = torch.bmm(q_nope.transpose(0, 1), layer.W_UK_T).transpose(0, 1)
    out = torch.full_like(q, torch.nan)

    context = batch, layer, rows.unflatten(0, (-1, PAGE)), None
    masked = mock.Mock(wraps=masked_attention if device == "cuda" else masked_attention_reference)
    monkeypatch.setattr(layer_module, "get_attention_context", lambda name: context)
    monkeypatch.setattr(layer_module, "masked_attention", masked)
    vars(layer)["_prefers_mask"] = lambda prefill, device: prefill.context < 400
    layer._sparse_indexer_and_attn(
        None, None, q_nope, None, None, None, None, None, None, None, q_rope, out.flatten(1), ""
    )

    latent = sparse_attention_reference(
        (q_latent.float(), q_rope.float()), rows, positions, SCALE,
        cache_scale=layer._k_scale, pages=Pages(batch.block_table, batch.requests),
    )  # fmt: skip
    expected = torch.einsum("thl,hlv->thv", latent, layer.W_UV.float())
    assert ((out - expected).norm(dim=-1) <= 0.03 * expected.norm(dim=-1)).all()
    assert masked.call_count == 3
    compiled.assert_not_called()


@pytest.mark.parametrize("gpu", [H100, RTX_PRO_6000])
def test_only_long_prefills_at_short_contexts_are_masked(gpu):
    assert beats_gathering(4096, HEADS, 8192, 2048, gpu)
    assert not beats_gathering(4096, HEADS, 32768, 2048, gpu)
    assert not beats_gathering(100, HEADS, 4096, 2048, gpu)


def test_context_parallelism_is_refused():
    parallel = SimpleNamespace(decode_context_parallel_size=2, prefill_context_parallel_size=1)
    config = SimpleNamespace(
        parallel_config=parallel, cache_config=SimpleNamespace(cache_dtype="auto")
    )
    with (
        mock.patch("sparse_backend.attention.backend.get_current_vllm_config", lambda: config),
        pytest.raises(ValueError, match="decode-context-parallel-size is 2, not 1"),
    ):
        object.__new__(TritonMLASparseImpl).__init__(
            num_heads=8, head_size=576, scale=1.0, kv_cache_dtype="auto", kv_lora_rank=512
        )
