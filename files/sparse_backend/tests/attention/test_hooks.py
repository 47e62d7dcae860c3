"""The hooks act only for our backend, and Blackwell gets the kernels that ran on Hopper."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import triton
from vllm.model_executor.layers import indexer_topk
from vllm.models.deepseek_v32 import attention as stock_attention
from vllm.models.deepseek_v32.common import kernels as stock_kernels
from vllm.models.deepseek_v32.nvidia import model as stock_model
from vllm.platforms import current_platform
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from sparse_backend import attention
from sparse_backend.attention.backend import TritonMLASparseBackend, TritonMLASparseImpl
from sparse_backend.attention.indexer import portable_top_k
from sparse_backend.attention.layer import TritonSparseAttention
from sparse_backend.patches import attention_layer as hooks


@pytest.fixture(autouse=True)
def registered_for_one_test(monkeypatch, apply_patches):
    for name in ("SparseAttnIndexer", "fused_q"):
        monkeypatch.setattr(stock_attention, name, getattr(stock_attention, name))
    monkeypatch.setattr(
        stock_kernels, "mqa_logits_use_mx_scales", stock_kernels.mqa_logits_use_mx_scales
    )
    attention.register()
    apply_patches("model:DeepseekV32Attention")


@pytest.fixture
def report_capability(monkeypatch):
    def report(major):
        platform = type(current_platform)
        capability = classmethod(lambda cls, device_id=0: DeviceCapability(major, 0))
        monkeypatch.setattr(platform, "get_device_capability", capability)
        monkeypatch.setattr(platform, "is_cuda", lambda self: True)

    return report


def config_with(backend):
    return SimpleNamespace(attention_config=SimpleNamespace(backend=backend))


@pytest.mark.parametrize("name", [None, "FLASHINFER_MLA_SPARSE_SM120", "CUSTOM"])
def test_our_layer_is_built_only_when_our_backend_is_chosen(name, monkeypatch):
    config = config_with(name and AttentionBackendEnum[name])
    for layer_class in (stock_attention.DeepseekV32Attention, TritonSparseAttention):
        monkeypatch.setattr(layer_class, "__init__", lambda *args, **kwargs: None)
    layer = stock_model.DeepseekV32Attention(vllm_config=config, config=None, prefix="")
    assert isinstance(layer, stock_attention.DeepseekV32Attention)
    assert isinstance(layer, TritonSparseAttention) == (name == "CUSTOM")


def test_the_operator_that_needs_deep_gemm_is_never_built(monkeypatch, apply_patches):
    apply_patches("SparseAttnIndexer")
    config = config_with(AttentionBackendEnum.CUSTOM)
    monkeypatch.setattr(hooks, "get_current_vllm_config", lambda: config)
    assert stock_attention.SparseAttnIndexer("any", "arguments") is None


@pytest.mark.parametrize("cache", ["auto", "bfloat16", "fp8", "fp8_ds_mla"])
def test_vllm_accepts_the_backend_on_sm120_without_its_dense_prefill(cache):
    assert AttentionBackendEnum.CUSTOM.get_class() is TritonMLASparseBackend
    objections = TritonMLASparseBackend.validate_configuration(
        head_size=576, dtype=torch.bfloat16, kv_cache_dtype=cache, block_size=64, use_mla=True,
        has_sink=False, use_sparse=True, use_mm_prefix=False, use_per_head_quant_scales=False,
        device_capability=DeviceCapability(12, 0), attn_type="decoder",
    )  # fmt: skip
    assert objections == []
    assert not TritonMLASparseImpl.supports_dense_mha_prefill


@pytest.mark.parametrize("major", [9, 12])
@pytest.mark.parametrize(("top_k", "kernel"), [(2048, "persistent"), (128, "per_row")])
def test_top_k_kernel_is_the_same_on_every_gpu(major, top_k, kernel, report_capability):
    report_capability(major)
    rank = indexer_topk.SparseIndexerTopk(portable_top_k("auto", top_k))
    assert rank.resolve_backend(torch.empty(1, 4096), top_k, 1) == kernel


def test_queries_are_prepared_in_triton_on_sm120(report_capability, monkeypatch, apply_patches):
    cutlass_ops = pytest.importorskip("vllm.models.deepseek_v32.nvidia.ops.fused_q_cutedsl")
    report_capability(12)
    supported = cutlass_ops.is_fused_q_cutedsl_supported
    monkeypatch.setattr(cutlass_ops, "is_fused_q_cutedsl_supported", supported)
    monkeypatch.setattr(cutlass_ops, "fused_q_cutedsl", cutlass_kernel := mock.Mock())
    monkeypatch.setattr(stock_kernels, "_fused_q_kernel", triton_kernel := mock.MagicMock())
    monkeypatch.setattr(stock_kernels, "triton", triton)  # without a GPU, vLLM has a placeholder

    def prepare_queries():
        q_rope, index_q, q_latent = (torch.empty(1, 32, n).bfloat16() for n in (64, 128, 512))
        angles = torch.empty(9, 64)
        stock_kernels.fused_q(
            torch.zeros(1).long(), q_rope, angles, index_q, angles, q_latent, torch.ones(1),
            torch.empty(1, 32), 1.0, 1.0, quantize_mqa=False,
        )  # fmt: skip
        return cutlass_kernel.call_count, triton_kernel.__getitem__.call_count

    assert prepare_queries() == (1, 0)
    apply_patches("is_fused_q_cutedsl_supported")
    assert prepare_queries() == (1, 1)


@pytest.mark.parametrize(
    ("interleaved", "quantized", "is_ours"),
    [(True, False, True), (False, False, False), (True, True, False)],
)
def test_our_queries_replace_only_what_they_compute(
    interleaved, quantized, is_ours, monkeypatch, apply_patches
):
    stock = mock.create_autospec(stock_kernels.fused_q)
    monkeypatch.setattr(stock_attention, "fused_q", stock)
    apply_patches(":fused_q")
    q, no_turn = torch.randn(1, 8, 64), torch.cat([torch.ones(1, 32), torch.zeros(1, 32)], 1)
    result = stock_attention.fused_q(
        torch.zeros(1).long(), q, no_turn, None, None, q, torch.ones(1), None, 0.0, 0.0,
        has_indexer=False, index_rope_interleave=interleaved, quantize_mqa=quantized,
    )  # fmt: skip
    assert torch.equal(result[2], q) if is_ours else result is stock.return_value


def test_indexer_scales_stay_float32_on_sm100(report_capability, apply_patches):
    report_capability(10)
    assert stock_kernels.mqa_logits_use_mx_scales()
    apply_patches("mqa_logits_use_mx_scales")
    assert not stock_kernels.mqa_logits_use_mx_scales()
