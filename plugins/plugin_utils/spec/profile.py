"""Validates a model profile, and brings what people type to one form."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ...module_utils.common.records import Record
from ...module_utils.common.refusal import Refusal, nearest

PROFILE_KEYS = ("source", "config_source", "serve", "gate")
SOURCE_KEYS = ("repository", "revision", "path", "files", "size_gib")
COUNT_FLAGS = ("tensor-parallel-size", "pipeline-parallel-size")
SHORT_FLAGS = {"tp": "tensor-parallel-size", "pp": "pipeline-parallel-size"}
BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
# vLLM's reading of max-model-len: lower case is decimal, upper case binary.
SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}


def validate_profile(data: object) -> Record:
    profile = _mapping(data, "the profile", PROFILE_KEYS)
    if "source" not in profile:
        raise Refusal("the profile has no source. Give source.repository or source.path.")
    if not isinstance(profile.get("gate", []), list):
        raise Refusal("gate must be a list of probes, each starting with `- name:`.")
    valid = {
        "source": _source(profile["source"], "source"),
        "serve": serve_flags(profile.get("serve", {})),
        "gate": profile.get("gate", []),
    }
    if "config_source" in profile:
        valid["config_source"] = _source(profile["config_source"], "config_source")
    return valid


def serve_flags(*layers: object) -> Record:
    """Flags under their hyphenated names, later layers over earlier ones. Null stays null."""
    flags = {}
    for layer in layers:
        if not isinstance(layer, Mapping):
            raise Refusal("serve must be a mapping of `vllm serve` flags to their values.")
        for key, value in layer.items():
            name = str(key).strip().lstrip("-").lower().replace("_", "-")
            name = SHORT_FLAGS.get(name, name)
            flags[name] = None if value is None else _flag(name, value)
    return flags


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
        number = _number(value, name)
        if name == "gpu-memory-utilization" and not 0 < number <= 1:
            raise Refusal(f"{name} is {value!r}; it must be a fraction, such as 0.9.")
        return number
    return BOOLEANS.get(text.lower(), value) if isinstance(value, str) else value


def _source(data: object, where: str) -> Record:
    source = _mapping(data, where, SOURCE_KEYS if where == "source" else SOURCE_KEYS[:3])
    if ("repository" in source) == ("path" in source):
        raise Refusal(f"{where} needs either repository (on the Hub) or path (on the host).")
    for key in source.keys() & {"repository", "revision", "path"}:
        source[key] = _text(source[key], f"{where}.{key}")
    if "repository" in source:
        source.setdefault("revision", "main")
        if not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", source["repository"]):
            raise Refusal(f"{where}.repository is {source['repository']!r}; write OWNER/NAME.")
    elif "revision" in source:
        raise Refusal(f"{where}.revision has no meaning for a folder. Remove it.")
    elif not source["path"].startswith("/"):
        raise Refusal(f"{where}.path is {source['path']!r}; it must start with a slash.")
    if "files" in source:
        files = source["files"] if isinstance(source["files"], list) else [source["files"]]
        source["files"] = [_text(name, f"{where}.files").removeprefix("./") for name in files]
    if "size_gib" in source:
        source["size_gib"] = _number(source["size_gib"], f"{where}.size_gib")
    return source


def _mapping(data: object, where: str, known: tuple[str, ...]) -> Record:
    if not isinstance(data, Mapping):
        raise Refusal(f"{where} must be a mapping, with keys from: {', '.join(known)}.")
    mapping = {}
    for key, value in data.items():
        name = str(key).strip().lower().replace("-", "_")
        if name not in known:
            hint = nearest(name, known) or f"The keys are: {', '.join(known)}."
            raise Refusal(f"{where} has the unknown key {key!r}. {hint}")
        if value is not None:
            mapping[name] = value
    return mapping


def _text(value: object, where: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Refusal(f"{where} reads as {value!r}, not as text. Put its value in quotes.")
    return value.strip()


def _number(value: object, where: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", str(value).strip()):
        raise Refusal(f"{where} is {value!r}; it must be a plain number, with a decimal point.")
    return float(str(value))
