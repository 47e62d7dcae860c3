from types import SimpleNamespace

import pytest
import torch
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from sparse_backend import attention
from sparse_backend.attention.shapes import model_shape
from sparse_backend.kernels import device
from sparse_backend.kernels.cache import Layout
from sparse_backend.kernels.variants import ModelShape, call_every_variant


def glm_5_on_8_gpus(backend=AttentionBackendEnum.CUSTOM, cache="auto"):
    model = SimpleNamespace(
        num_attention_heads=64, qk_nope_head_dim=192, qk_rope_head_dim=64, v_head_dim=256,
        index_topk=2048, index_n_heads=32, index_head_dim=128, hidden_size=6144,
    )  # fmt: skip
    return SimpleNamespace(
        attention_config=SimpleNamespace(backend=backend),
        cache_config=SimpleNamespace(cache_dtype=cache),
        model_config=SimpleNamespace(hf_text_config=model, dtype=torch.bfloat16),
        parallel_config=SimpleNamespace(tensor_parallel_size=8),
    )


@pytest.mark.parametrize(
    ("cache", "layout"),
    [("auto", Layout.PLAIN), ("fp8", Layout.FP8), ("fp8_ds_mla", Layout.FP8_DS_MLA)],
)
def test_the_shape_follows_the_serve_flags(cache, layout):
    assert model_shape(glm_5_on_8_gpus(cache=cache)) == ModelShape(layout=layout)


def test_compiles_for_the_hosts_gpu_only_when_chosen(monkeypatch):
    attention.register()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(device, "_installed_gpu", lambda _: device.RTX_PRO_6000)
    with device.cross_compile(device.RTX_PRO_6000) as expected:
        call_every_variant(ModelShape(), device.RTX_PRO_6000)
    assert attention.precompile(glm_5_on_8_gpus()) == len(expected) > 0
    assert attention.precompile(glm_5_on_8_gpus(backend=None)) == 0
