"""Validates a model profile, and brings what people type to one form."""

import re
from collections.abc import Callable, Mapping

from ...module_utils.common.records import Record
from ...module_utils.common.refusal import Refusal, nearest
from .flags import plain_number, serve_flags
from .serve_config import merged

PROFILE_KEYS = ("extends", "source", "config_source", "serve", "gate", "gate_request")
SOURCE_KEYS = ("repository", "revision", "path", "files", "size_gib")


def inherited(data: object, base_named: Callable[[str], Record]) -> Record:
    """Fill in from the profile that it extends. A config_source belongs to its source."""
    profile = _mapping(data, "the profile", PROFILE_KEYS)
    if "extends" not in profile:
        return profile
    base = base_named(_text(profile.pop("extends"), "extends"))
    if "source" in profile:
        base = {key: base[key] for key in base if key != "config_source"}
    return (
        base | profile | {"serve": merged([base["serve"], serve_flags(profile.get("serve", {}))])}
    )


def validate_profile(data: object) -> Record:
    profile = _mapping(data, "the profile", PROFILE_KEYS)
    if "source" not in profile:
        raise Refusal("the profile has no source. Give source.repository or source.path.")
    if not isinstance(profile.get("gate", []), list):
        raise Refusal("gate must be a list of questions, each starting with `- name:`.")
    if not isinstance(profile.get("gate_request", {}), Mapping):
        raise Refusal("gate_request must be a mapping of a request's fields to their values.")
    valid = {
        "source": _source(profile["source"], "source"),
        "serve": serve_flags(profile.get("serve", {})),
        "gate": profile.get("gate", []),
        "gate_request": profile.get("gate_request", {}),
    }
    if "config_source" in profile:
        valid["config_source"] = _source(profile["config_source"], "config_source")
    return valid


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
        source["size_gib"] = plain_number(source["size_gib"], f"{where}.size_gib")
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
