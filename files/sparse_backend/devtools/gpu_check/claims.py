"""What the checks have in common."""

import re
from typing import Any

import torch
import yaml

from devtools.oracle import prompt_logprobs
from devtools.server import PROJECT

Claim = tuple[bool, str]  # whether it holds, and what it says
SAMPLING: dict[str, Any] = {"ignore_eos": True, "temperature": 1, "seed": 0, "logprobs": 0}


def default_profile_flags() -> dict[str, Any]:
    profile = PROJECT / "roles/model_store/profiles/glm-5-q4.yml"
    return yaml.safe_load(profile.read_text())["serve"]


def decoding_error(oracle: Any, prompt: list[int], choice: dict[str, Any]) -> float:
    exact = prompt_logprobs(oracle, prompt + choice["token_ids"])[len(prompt) - 1 :]
    return (torch.tensor(choice["logprobs"]["token_logprobs"]) - exact).abs().mean().item()


def serves_as_deployed(log: str) -> list[Claim]:
    return [
        ("TRITON_MLA_SPARSE" in log, "the log names TRITON_MLA_SPARSE"),
        (bool(re.search(r"Capturing.*FULL.*100%", log)), "CUDA graphs were captured"),
    ]
