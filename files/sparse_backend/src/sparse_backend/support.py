"""Reads support.toml: what the plugin serves, and what it cannot."""

import tomllib
from importlib import resources
from operator import attrgetter
from typing import Any

from sparse_backend.errors import refuse

GGUF_FORMAT = "glm_gguf"  # the value of both --load-format and --quantization
SUPPORT = tomllib.loads(resources.files(__package__).joinpath("support.toml").read_text("utf-8"))


def refuse_unsupported(part: str, vllm_config: Any) -> None:
    """`part` is "gguf" or "attention"."""
    problems = []
    for flag, rule in SUPPORT[part]["flags"].items():
        value, allowed = attrgetter(rule["setting"])(vllm_config), rule["allowed"]
        if allowed == [False]:
            problems += [f"--{flag} is set"] if value else []
        elif value not in allowed:
            problems.append(f"--{flag} is {value}, not {' or '.join(map(str, allowed))}")
    heading = f"{SUPPORT[part]['name']} does not work with these settings"
    refuse(heading, problems, SUPPORT[part]["remedy"])
