"""Refuses environment variables that would not reach a process as typed, or are not the user's."""

import re
from collections.abc import Mapping
from typing import Any

from .settings import Problems

RESERVED_VARIABLES = {
    "PYTHONPATH": "it selects the release's plugin",
    "SPARSE_BACKEND_CPU": "set glmserve_device",
    "VLLM_USE_RUST_FRONTEND": "that server lacks the limits on requests",
    "VLLM_API_KEY": "set gateway_api_keys",
}


def checked_environment(environment: Mapping[str, Any]) -> dict[str, str]:
    problems = Problems()
    for name, value in environment.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            # Only the part before any `=`, since a value may be a secret.
            shown = str(name).partition("=")[0]
            problems.append(f"{shown!r} is not a variable's name. Write it like `NAME: value`.")
        elif name in RESERVED_VARIABLES:
            problems.append(f"The variable {name} cannot be set: {RESERVED_VARIABLES[name]}.")
        elif isinstance(value, bool) or not isinstance(value, str | int):
            read = repr(value) if value is None or isinstance(value, bool) else "other than text"
            problems.append(f"YAML read the variable {name} as {read}. Put it in quotes.")
        elif re.search(r"[\x00-\x08\x0b-\x1f\x7f]", str(value)):
            problems.append(
                f"The variable {name} holds a control character, which systemd does not pass on. "
                "Remove it."
            )
    problems.refuse()
    return {name: str(value) for name, value in environment.items()}
