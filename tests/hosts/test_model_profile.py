import pytest
import yaml
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.flags import serve_flags
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.profile import validate_profile

from testbed.specs import SHIPPED, profile_named, spec_for


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_profiles_are_valid_and_gated(name):
    profile = profile_named(name)
    assert profile["gate"]
    assert profile["source"]["size_gib"]
    assert validate_profile(profile) == profile


def test_a_profile_takes_what_it_leaves_out_from_the_one_it_extends(tmp_path):
    (tmp_path / "glm-5-q4.yml").write_text("extends: GLM-5-Q4\nserve: {tp: 4, max-model-len: null}")
    (tmp_path / "mine.yml").write_text("extends: glm-5-q4\nsource: {path: /m}")
    shipped, own, mine = (
        profile_named("glm-5-q4"),
        *(profile_named(n, tmp_path) for n in ("glm-5-q4", "mine")),
    )
    changes = {"tensor-parallel-size": 4, "max-model-len": None}
    assert own == shipped | {"serve": shipped["serve"] | changes}
    assert (mine["serve"], mine["gate"]) == (own["serve"], shipped["gate"])
    assert "config_source" not in mine
    assert profile_named("glm-5.2-q4", tmp_path) == profile_named("glm-5.2-q4")


@pytest.mark.parametrize(
    ("base", "message"), [("b", "extends itself"), ("glm5-q4", "Did you mean glm-5-q4")]
)
def test_a_circle_or_a_missing_base_is_named(tmp_path, base, message):
    (tmp_path / "a.yml").write_text(f"extends: {base}")
    (tmp_path / "b.yml").write_text("extends: a")
    with pytest.raises(Refusal, match=f"a.yml, .*{message}"):
        profile_named("a", tmp_path)


def test_glm_5_3_is_asked_to_think_briefly_since_it_cannot_stop():
    gate = spec_for(profile_named("glm-5.3-q4")).service.gate
    assert len(gate) == 5
    assert all(
        each["request"] == {"chat_template_kwargs": {"reasoning_effort": "low"}} for each in gate
    )


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ({"--Tensor_Parallel_Size": " 8 "}, {"tensor-parallel-size": 8}),
        ({"tp": 8.0}, {"tensor-parallel-size": 8}),
        ({"max-model-len": "32K"}, {"max-model-len": 32768}),
        ({"max-model-len": "25.6k"}, {"max-model-len": 25600}),
        ({"max-model-len": -1}, {"max-model-len": -1}),
        ({"gpu-memory-utilization": ".9"}, {"gpu-memory-utilization": 0.9}),
        ({"enforce-eager": "Yes", "seed": None}, {"enforce-eager": True, "seed": None}),
    ],
)
def test_flags_as_people_type_them(typed, meant):
    assert serve_flags(typed) == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a mapping"),
        ("serve: {}", "has no source"),
        ("sorce: {path: /m}", "Did you mean source"),
        ("source: {repositry: a/b}", "Did you mean repository"),
        ("source: {repository: a/b, path: /m}", "either repository"),
        ("source: {repository: 'https://hub.example/a/b'}", "write OWNER/NAME"),
        ("source: {repository: a/b, revision: 1.10}", "Put its value in quotes"),
        ("source: {path: models}", "must start with a slash"),
        ("source: {path: /m, revision: main}", "no meaning for a folder"),
        ("{source: {path: /m}, serve: [--tp]}", "serve must be a mapping"),
        ("{source: {path: /m}, serve: {tp: 0}}", "1 or more"),
        ("{source: {path: /m}, serve: {max-model-len: '32,768'}}", "write it like 32768"),
        ("{source: {path: /m}, serve: {gpu-memory-utilization: 90}}", "must be a fraction"),
        ("{source: {path: /m}, gate: {name: a}}", "gate must be a list"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(Refusal, match=message):
        validate_profile(yaml.safe_load(text))


def test_profiles_beside_the_inventory_win_and_stay_text(play, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/SmolLM2.yaml").write_bytes(
        b'\xef\xbb\xbfsource:\r\n  path: "/my {{ 1 + 1 }}"\r\n'
    )
    read = {"include_role": {"name": "glmserve.deploy.spec"}}
    tasks = [
        {**read, "vars": {"glmserve_model": "smollm2"}},
        {"debug": {"var": "glmserve_spec.model.source.path"}},
        {**read, "vars": {"glmserve_model": "glm5-q4"}},
    ]
    output = play({"tasks": tasks}, fails=True)
    assert "/my {{ 1 + 1 }}" in output
    assert "Did you mean glm-5-q4?" in output
