"""Files from llama.cpp's own converter, and the configurations that people put beside them."""

import json

import pytest
import torch
from transformers import GlmMoeDsaForCausalLM
from vllm.engine.arg_utils import EngineArgs

from devtools import configs
from devtools.checkpoint import write_checkpoint
from devtools.llama_cpp import convert
from devtools.oracle import load_oracle
from devtools.synthetic import write_model
from sparse_backend.gguf.plan import Plan

NVFP4_WITH_FP8_CACHE = {
    "producer": {"name": "modelopt"},
    "quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "group_size": 16},
}


@pytest.mark.parametrize("indexers", ["FFF", "FSF"], ids=["GLM-5", "GLM-5.2"])
def test_a_converted_file_is_planned_and_the_oracle_reads_the_checkpoint_from_it(
    tmp_path, indexers
):
    config = configs.tiny(num_hidden_layers=3, index_topk_pattern=indexers)
    write_checkpoint(tmp_path, config)
    convert(tmp_path, tmp_path / "model.gguf")

    plan = Plan.checked(tmp_path, config, 2)
    assert plan.has_mtp
    assert ("blk.1.indexer.proj.weight" in plan.model.tensors) == (indexers[1] == "F")
    assert {s.name for weight in plan.weights for s in weight.sources} == set(plan.model.tensors)
    published = GlmMoeDsaForCausalLM.from_pretrained(tmp_path, dtype=torch.float32).state_dict()
    torch.testing.assert_close(load_oracle(tmp_path).state_dict(), published, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config.json", {"quantization_config": configs.FP8_QUANTIZATION}),
        ("config.json", {"quantization_config": {"quant_method": "awq", "bits": 4}}),
        ("config.json", {"quantization_config": {"bits": 4, "group_size": 64}}),
        ("config.json", {"quantization_config": NVFP4_WITH_FP8_CACHE}),
        ("hf_quant_config.json", NVFP4_WITH_FP8_CACHE),
    ],
    ids=["FP8", "AWQ", "MLX", "NVFP4", "NVFP4 in a file of its own"],
)
def test_another_checkpoints_quantization_changes_nothing(tmp_path, file, content):
    write_model(tmp_path, configs.tiny(), empty=True)
    path = tmp_path / file
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | content))
    model = EngineArgs(model=str(tmp_path), quantization="glm_gguf").create_model_config()
    assert model.quantization == "glm_gguf"
    assert not hasattr(model.hf_config, "quantization_config")
