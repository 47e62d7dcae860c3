"""What stops start-up, before any weight is read."""

from types import SimpleNamespace

import pytest
from vllm.config import LoadConfig
from vllm_gguf_plugin.loader import GGUFModelLoader

from devtools import configs
from devtools.synthetic import write_model
from sparse_backend import plugin
from sparse_backend.errors import ModelError
from sparse_backend.layers.experts import MixtureOfExperts
from sparse_backend.layers.loader import GGUFLoader, checked_plan
from sparse_backend.patches import table
from sparse_backend.patches.fused_layers import with_our_layers_for_a_gguf


def settings(folder, quantization="glm_gguf", speculation=None, **parallel):
    defaults = {
        "tensor_parallel_size": 1,
        "data_parallel_size": 1,
        "prefill_context_parallel_size": 1,
        "enable_expert_parallel": False,
    }
    return SimpleNamespace(
        model_config=SimpleNamespace(
            model=folder, hf_config=configs.tiny(), quantization=quantization
        ),
        parallel_config=SimpleNamespace(**defaults | parallel),
        offload_config=SimpleNamespace(uva=SimpleNamespace(cpu_offload_gb=0)),
        speculative_config=speculation,
        lora_config=None,
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization": None}, "--quantization is None, not glm_gguf"),
        ({"enable_expert_parallel": True}, "--enable-expert-parallel is set"),
        ({"data_parallel_size": 2}, "--data-parallel-size is 2, not 1"),
        ({"speculation": SimpleNamespace(method="mtp")}, "needs the MTP layer"),
    ],
)
def test_a_setting_that_cannot_work_is_named(tmp_path, changes, message):
    write_model(tmp_path, configs.tiny(), empty=True)
    assert checked_plan(settings(tmp_path)).ranks == 1
    with pytest.raises(ModelError, match=message):
        checked_plan(settings(tmp_path, **changes))


def test_the_other_gguf_loader_refuses_tensor_parallelism(tmp_path):
    table.apply(table.When.ALWAYS)
    loader = GGUFModelLoader(LoadConfig(load_format="gguf"))
    with pytest.raises(ModelError, match="answers wrongly"):
        loader.load_model(vllm_config=settings(tmp_path, tensor_parallel_size=2), model_config=None)


def test_other_models_keep_vllm_s_experts():
    from vllm.models.deepseek_v32.nvidia import model

    experts_while_building = with_our_layers_for_a_gguf(lambda loader: model.DeepseekV2MoE)
    assert experts_while_building(GGUFLoader(LoadConfig())) is MixtureOfExperts
    assert experts_while_building("another loader") is model.DeepseekV2MoE
    assert model.DeepseekV2MoE.__module__.startswith("vllm.")


@pytest.mark.parametrize(("value", "chosen"), [("", False), ("0", False), ("1", True)])
def test_the_cpu_serves_only_on_request(monkeypatch, value, chosen):
    monkeypatch.setenv("SPARSE_BACKEND_CPU", value)
    assert bool(plugin.cpu_platform()) is chosen
