import json

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.environment import (
    checked_environment,
)
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.flags import checked_flags
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.gate import checked_gate
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.serve_config import (
    render_environment,
    render_flags,
)

from testbed.specs import SHIPPED, profile_named, spec_for

GLM = {"path": "/m", "format": "gguf", "architecture": "GlmMoeDsaForCausalLM", "has_mtp": True}
LLAMA = {"path": "/m", "format": "safetensors", "architecture": "Llama", "has_mtp": False}


def rendered(model=GLM, device="gpu", flags=None, p2p=True):
    return {
        "flags": render_flags(
            model=model, device=device, name="n", socket="/s", flags=flags, p2p=p2p
        ),
        "environment": render_environment(device=device, cache="/c", p2p=p2p),
    }


def test_glm_on_a_gpu_gets_our_loader_and_attention_and_never_the_cpu_platform():
    config = rendered()
    assert config["flags"]["load-format"] == config["flags"]["quantization"] == "glm_gguf"
    assert config["flags"]["attention-backend"] == "CUSTOM"
    assert config["flags"]["speculative-config"]["method"] == "mtp"
    assert "enforce-eager" not in config["flags"]
    assert not {"SPARSE_BACKEND_CPU", "TRITON_INTERPRET"} & set(config["environment"])


def test_another_architecture_gets_stock_vllm():
    config = rendered(LLAMA, "cpu")
    assert not {"load-format", "attention-backend", "speculative-config"} & set(config["flags"])
    assert config["environment"]["SPARSE_BACKEND_CPU"] == "1"


def test_an_unknown_device_is_not_taken_for_the_cpu():
    with pytest.raises(ValueError, match="glmserve_device"):
        rendered(device="cuda")


def test_overrides_win_mappings_merge_and_null_removes():
    own = {"max-model-len": 2, "speculative-config": None, "kernel-config": {"a": 1}}
    profile = {"source": {"path": "/m"}, "serve": {"max-model-len": 1}}
    flags = rendered(flags=spec_for(profile, vllm_service_flags=own).service.flags)["flags"]
    assert flags["max-model-len"] == 2
    assert "speculative-config" not in flags
    assert flags["kernel-config"] == rendered()["flags"]["kernel-config"] | {"a": 1}


def test_one_host_keeps_nccl_off_its_network_cards_and_a_group_may_use_them():
    off = {"NCCL_IB_DISABLE": "1", "NCCL_NET_DISABLE_INTRA": "1"}
    assert off.items() <= rendered()["environment"].items()
    assert not off.keys() & render_environment(device="gpu", cache="/c", group_address="10.0.0.1")


def test_one_switch_turns_off_both_kinds_of_peer_copy():
    config = rendered(p2p=False)
    assert config["flags"]["disable-custom-all-reduce"] is True
    assert config["environment"]["NCCL_P2P_DISABLE"] == "1"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"--api_key": "k"}, "gateway_api_keys"),
        ({"Host": "0.0.0.0"}, "gateway_address"),
        ({"served-model-name": ["a", "--port"]}, "served-model-name"),
        ({"chat-template": "a\0"}, "chat-template"),
        ({"max-num-seqs 8": None}, "max-num-seqs 8"),
    ],
)
def test_a_flag_that_cannot_work_is_refused_by_name(flags, named):
    with pytest.raises(Refusal, match=named):
        checked_flags(flags)


def test_negative_numbers_are_values():
    assert checked_flags({"max-logprobs": "-1"}) == {"max-logprobs": "-1"}


@pytest.mark.parametrize(
    "variable", [{"A B": "1"}, {"ON": True}, {"V": 1.10}, {"CR": "a\r"}, {"PYTHONPATH": "/x"}]
)
def test_a_variable_that_would_change_on_the_way_is_refused_by_name(variable):
    with pytest.raises(Refusal, match=next(iter(variable))):
        checked_environment(variable)


@pytest.mark.parametrize(
    ("question", "problem"),
    [
        ({"chat": "a", "contain": "b"}, "contain"),
        ({}, "prompt, chat"),
        ({"chat": "a", "contains": True}, "in quotes"),
        ({"chat": "a", "contains": ""}, "in quotes"),
        ({"chat": "a", "concurrency": 0}, "at least 1"),
        ({"chat": "a", "filler": {"text": "b", "repeat": 2}}, "where it goes"),
    ],
)
def test_a_question_that_would_check_less_than_it_says_is_refused(question, problem):
    with pytest.raises(Refusal, match=f"question 1 \\(mine\\).*{problem}"):
        checked_gate([{"name": "mine", **question}])


@pytest.mark.parametrize("profile", SHIPPED)
def test_shipped_profiles_pass_the_checks(profile):
    parsed = profile_named(profile)
    assert checked_flags(parsed["serve"]).keys() == parsed["serve"].keys()
    questions = json.loads(json.dumps(checked_gate(parsed["gate"])))
    assert all(question["contains"] for question in questions)
