"""Flags of `vllm serve`: brought to one spelling, and refused where they cannot work."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from ...module_utils.common.records import Record
from ...module_utils.common.refusal import Refusal, nearest
from .serve_config import IMPLIED_FLAGS, SPARSE_ATTENTION_FLAGS, SUPPORT
from .settings import Problems

SHORT_FLAGS = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "dcp": "decode-context-parallel-size",
    "pcp": "prefill-context-parallel-size",
}
COUNT_FLAGS = tuple(SHORT_FLAGS.values())
BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
# vLLM's reading of max-model-len: lower case is decimal, upper case binary.
SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}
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


def serve_flags(typed: object) -> Record:
    """Flags under their hyphenated names. Null stays null."""
    if not isinstance(typed, Mapping):
        raise Refusal("serve must be a mapping of `vllm serve` flags to their values.")
    flags, problems = {}, Problems()
    for key, value in typed.items():
        name = str(key).strip().lstrip("-").lower().replace("_", "-")
        name = SHORT_FLAGS.get(name, name)
        if name in flags:
            problems.append(f"{name} is given twice, in different spellings. Keep one.")
        with problems.noted():
            flags[name] = None if value is None else _flag(name, value)
    problems.refuse()
    return flags


def checked_flags(typed: Mapping[str, Any]) -> Record:
    """Also refuses those that vLLM's parser would misread, and those that are not the user's."""
    flags, problems = {}, Problems()
    with problems.noted():
        flags = serve_flags(typed)
    for name, value in flags.items():
        if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
            problems.append(f"{name!r} is not a flag's name. Write it like `max-model-len`.")
        elif name in RESERVED_FLAGS:
            problems.append(f"The flag {name} cannot be set: {RESERVED_FLAGS[name]}.")
        else:
            problems += [
                f"The flag {name} has the value {item!r}, which vLLM's parser cannot take. "
                "Use one without a leading hyphen or a NUL."
                for item in (value if isinstance(value, list) else [value])
                if isinstance(item, str) and re.search(r"\A-(?![\d.]+\Z)|\0", item)
            ]
    problems.refuse()
    return flags


def idle_removals(own: Record, of_profile: Record) -> Iterator[str]:
    """A null never reaches vLLM, so nothing else would notice that its name is misspelt."""
    removable = {*IMPLIED_FLAGS, *of_profile}
    for name in sorted(own.keys() - removable):
        if own[name] is None and (hint := nearest(name, removable, cutoff=0.9)):
            yield f"`{name}: null` in vllm_service_flags removes nothing. {hint}"


def conflicts(flags: Record) -> dict[str, list[str]]:
    """What the plugin would refuse, by the format or architecture that it applies to."""
    found = {"gguf": _unsupported(SUPPORT["gguf"], flags)}
    ours = SPARSE_ATTENTION_FLAGS["attention-backend"]
    if flags.get("attention-backend", ours) == ours:
        against_attention = _unsupported(SUPPORT["attention"], flags)
        found |= {model["architecture"]: against_attention for model in SUPPORT["models"]}
    return found


def _unsupported(part: Record, flags: Record) -> list[str]:
    return [
        f"{part['name']} does not work with `{name}: {flags[name]}`. Remove that flag, or make it "
        f"{' or '.join(str(each).lower() for each in rule['allowed'])}."
        for name, rule in part["flags"].items()
        if flags.get(name) not in (None, *rule["allowed"])
    ]


def _flag(name: str, value: Any) -> Any:
    text = str(value).strip()
    if name in COUNT_FLAGS:
        if not re.fullmatch(r"0*[1-9]\d*(\.0)?", text):
            raise Refusal(f"{name} is {value!r}; it must be a whole number, 1 or more.")
        return int(float(text))
    if name in ("max-model-len", "kv-cache-memory-bytes") and text.lower() not in ("auto", "-1"):
        length = re.fullmatch(r"(\d+)(?:\.0)?()|(\d+(?:\.\d+)?)([kKmMgG])", text)
        if not length:
            raise Refusal(f"{name} is {value!r}; write it like 32768, 32K or auto.")
        number, suffix = length.group(1, 2) if length[1] else length.group(3, 4)
        return int(Decimal(number) * SUFFIXES[suffix])
    if name in ("gpu-memory-utilization", "cpu-offload-gb"):
        number = plain_number(value, name)
        if name == "gpu-memory-utilization" and not 0 < number <= 1:
            raise Refusal(f"{name} is {value!r}; it must be a fraction, such as 0.9.")
        return number
    return BOOLEANS.get(text.lower(), value) if isinstance(value, str) else value


def plain_number(value: object, where: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", str(value).strip()):
        raise Refusal(f"{where} is {value!r}; it must be a plain number, with a decimal point.")
    return float(str(value))
