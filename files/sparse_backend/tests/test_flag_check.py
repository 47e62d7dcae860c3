"""What staging refuses, with vLLM's own parser and registries."""

import argparse
import os
import subprocess
import sys

import pytest
import yaml

from devtools import configs
from devtools.server import rendered
from devtools.synthetic import write_model
from sparse_backend.flag_check import spelling_mistakes

# In a process of its own, since the platform is chosen at import.
CHECK_EACH = """
import pathlib, sys
from sparse_backend.precompile import check
for path in map(pathlib.Path, sys.argv[1:]):
    try:
        check(path)
        path.write_text("")
    except SystemExit as error:
        path.write_text(str(error))
"""
CASES = [
    ({}, ""),
    (
        {"enable-prefix-caching": False, "tool-call-parser": "glm47", "reasoning-parser": "glm45"},
        "",
    ),
    ({"enable-prefix-cachng": False}, "Did you mean enable-prefix-caching?"),
    ({"max-model": 512}, "no flag max-model."),
    ({"max-num-seqs": False}, "max-num-seqs takes a value"),
    ({"max-num-seqs": "many"}, "max-num-seqs"),
    ({"dtype": "float33"}, "invalid choice: 'float33'"),
    ({"tool-call-parser": "glm74"}, "no tool-call-parser glm74. Did you mean glm4"),
    ({"reasoning-parser": "glm54"}, "no reasoning-parser glm54. Did you mean glm4"),
    ({"structured-outputs-config": {"reasoning_parser": "x1"}}, "no reasoning-parser x1"),
    ({"tokenizer-mode": "hff"}, "no tokenizer-mode hff. Did you mean hf?"),
    ({"load-format": "glm-gguf"}, "Did you mean glm_gguf?"),
    ({"kv-transfer-config": {"kv_connector": "Nixl", "kv_role": "kv_both"}}, "no kv_connector"),
    ({"worker-cls": "absent.Worker"}, "worker-cls names absent.Worker, which cannot be imported"),
    ({"middleware": "json.absent"}, "middleware names json.absent"),
    ({"logits-processors": ["absent:Processor"]}, "logits-processors names absent:Processor"),
    ({"generation-config": "/absent"}, "generation-config names /absent"),
    ({"tool-parser-plugin": "/absent.py"}, "tool-parser-plugin names /absent.py"),
    ({"chat-template": "/absent.jinja"}, "absent.jinja"),
    ({"enable-auto-tool-choice": True}, "requires --tool-call-parser"),
]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_model(folder, configs.tiny(), empty=True)
    files = [folder / f"{number}.yaml" for number in range(len(CASES))]
    for file, (flags, _) in zip(files, CASES, strict=True):
        settings = rendered(folder, "cpu", flags)
        file.write_text(yaml.safe_dump(settings["flags"]))
    environment = os.environ | settings["environment"]
    subprocess.run([sys.executable, "-c", CHECK_EACH, *files], env=environment, check=True)
    return [file.read_text() for file in files]


@pytest.mark.parametrize("number", range(len(CASES)), ids=[str(flags) for flags, _ in CASES])
def test_a_mistake_gets_one_line_and_sound_flags_none(verdicts, number):
    verdict, expected = verdicts[number], CASES[number][1]
    assert expected in verdict
    assert len(verdict.splitlines()) == bool(expected)


def test_a_variable_that_vllm_does_not_read_is_named(monkeypatch):
    monkeypatch.setenv("VLLM_LOGING_LEVEL", "DEBUG")
    (mistake,) = spelling_mistakes({}, argparse.ArgumentParser())
    assert mistake.endswith("VLLM_LOGING_LEVEL. Did you mean VLLM_LOGGING_LEVEL?")
