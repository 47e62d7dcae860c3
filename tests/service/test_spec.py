"""What the Spec decides, and what it refuses."""

import json
from dataclasses import asdict

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.spec import Spec
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.declared import RANGES, settings
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.settings import SECRETS

from testbed.specs import spec_for

GGUF = {"source": {"repository": "lab/model", "files": "*.gguf"}}
PAIR = [{"name": "a", "address": "10.0.0.1"}, {"name": "b", "address": "10.0.0.2"}]
MARKER = "marker-of-a-secret"


def test_a_spec_survives_its_way_to_a_host():
    spec = spec_for()
    assert Spec.from_record(json.loads(json.dumps(asdict(spec)))) == spec


def test_gpus_are_counted_once_for_every_kind_of_parallelism():
    assert spec_for(vllm_service_flags={"tp": 2, "pp": "3", "dp": 2}).layout.gpus == 12
    on_cpu = spec_for(vllm_service_flags={"tp": 2}, glmserve_device="cpu").layout
    assert (on_cpu.workers, on_cpu.gpus) == (2, 0)
    follower = spec_for(group={"members": PAIR, "rank": 1}, vllm_service_flags={"tp": 4}).layout
    assert (follower.gpus, follower.stages, follower.follows, follower.leads) == (4, 2, True, False)


@pytest.mark.parametrize("name", RANGES)
def test_a_number_is_refused_just_outside_its_range(name):
    def given(number):
        return {name: [number] if settings()[name]["type"] == "list" else str(number)}

    low, high = RANGES[name]
    assert spec_for(**given(low)) and spec_for(**given(high))
    for number in (low - 1, high + 1):
        with pytest.raises(Refusal, match=f"{name} is .* from {low} to {high}"):
            spec_for(**given(number))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gateway_port": True}, "gateway_port is True; it must be a whole number"),
        ({"gateway_timeout": 1.5}, "must be a whole number"),
        ({"vllm_service_p2p": "maybe"}, "must be true or false"),
        ({"glmserve_device": "cuda"}, "must be gpu or cpu"),
        ({"vllm_service_flags": "--tp 8"}, "must be a mapping"),
        ({"vllm_service_flags": {"tp": 8, "tensor_parallel_size": 4}}, "given twice"),
        ({"vllm_service_flags": {"speculative-confg": None}}, "Did you mean speculative-config"),
        ({"vllm_service_flags": {"pp": 2, "async-scheduling": "no"}}, "hangs at the first answer"),
        ({"vllm_service_flags": {"enable-expert-parallel": True}}, "The GGUF loader does not"),
        ({"vllm_service_flags": {"kv-cache-dtype": "fp8_e5m2"}}, "TRITON_MLA_SPARSE does not"),
        ({"gateway_address": "gpu1.example.com"}, "Use 0.0.0.0"),
        ({"gateway_routes": ["/v1/models", "/v1/completions", "/a b"]}, "plain paths"),
        ({"gateway_routes": ["/v1/models", "/v1/completions", "/metrics"]}, "answers itself"),
        ({"gateway_tls_key": "/k"}, "Set both"),
        ({"gateway_api_keys": ["short"]}, r"gateway_api_keys\[0\] is no usable key"),
        ({"nvidia_driver_version": "latest"}, "nvidia_driver_version is 'latest'"),
        ({"cuda_toolkit_versions": ["12.8"]}, "has no CUDA 13"),
        ({"sparse_backend_source": "/nonexistent"}, "lacks pyproject.toml"),
        ({"python_env_vllm_wheel": "/nonexistent.whl"}, "no file on the controller"),
        ({"python_env_extra_packages": ["--index-url=x"]}, "must name one package"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(Refusal, match=message):
        spec_for(GGUF, **given)


def test_a_stock_backend_may_do_what_ours_cannot():
    spec = spec_for(GGUF, vllm_service_flags={"dcp": 2, "attention-backend": "FLASHMLA_SPARSE"})
    assert spec.service.flags["decode-context-parallel-size"] == 2


@pytest.mark.parametrize("name", [*SECRETS, "gateway_tls_key"])
@pytest.mark.parametrize(
    "value", [MARKER, f"{MARKER} !", [MARKER], [[MARKER]], {"A": MARKER}, {f"A={MARKER}": [MARKER]}]
)
def test_no_secret_is_in_the_spec_or_in_a_refusal(name, value):
    try:
        shown = repr(spec_for(**{name: value}))
    except Refusal as refusal:
        shown = str(refusal)
    assert MARKER not in shown
