"""Refuses the flags and variables that would not reach vLLM as typed, or are not the user's."""

import re
from collections.abc import Mapping
from typing import Any

from ...module_utils.common.refusal import Refusal
from .profile import serve_flags

RESERVED_FLAGS = {
    "model": "choose the model with glmserve_model",
    "config": "write its flags here instead",
    "uds": "the gateway depends on this socket",
    "host": "set gateway_address",
    "port": "set gateway_port",
    "api-key": "set gateway_api_keys",
    "ssl-certfile": "set gateway_tls_certificate",
    "ssl-keyfile": "set gateway_tls_key",
    "hf-token": "the service downloads nothing",
    "disable-log-stats": "the watchdog reads vLLM's metrics",
    **dict.fromkeys(("nnodes", "node-rank", "master-addr", "headless"), "set glmserve_group"),
    "master-port": "set vllm_service_group_port",
}
RESERVED_VARIABLES = {
    "PYTHONPATH": "it selects the release's plugin",
    "SPARSE_BACKEND_CPU": "set glmserve_device",
    "VLLM_API_KEY": "set gateway_api_keys",
}


def checked_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Spell flags as vLLM's configuration file does, and refuse those it would misread."""
    checked = serve_flags(flags)
    for name, value in checked.items():
        if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            raise Refusal(f"{name!r} is not a flag's name. Write it like `max-model-len`.")
        if name in RESERVED_FLAGS:
            raise Refusal(f"The flag {name} cannot be set: {RESERVED_FLAGS[name]}.")
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and re.search(r"\A-(?![\d.]+\Z)|\0", item):
                raise Refusal(
                    f"The flag {name} has the value {item!r}, which vLLM's parser cannot take. "
                    "Use one without a leading hyphen or a NUL."
                )
    return checked


def checked_environment(environment: Mapping[str, Any]) -> dict[str, str]:
    """Refuse variables that would not reach the process as they were typed."""
    if not isinstance(environment, Mapping):
        raise Refusal("vllm_service_environment must be a mapping. With -e, pass it as JSON.")
    for name, value in environment.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            raise Refusal(f"{name!r} is not a variable's name. Use letters, digits and _.")
        if name in RESERVED_VARIABLES:
            raise Refusal(f"The variable {name} cannot be set: {RESERVED_VARIABLES[name]}.")
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise Refusal(f"YAML read the variable {name} as {value!r}. Put it in quotes.")
        if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", str(value)):
            raise Refusal(
                f"The variable {name} holds a control character, which systemd does not pass on. "
                "Remove it."
            )
    return {name: str(value) for name, value in environment.items()}
