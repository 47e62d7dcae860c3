"""Which files of a Hub repository or a folder make the model."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ..common.refusal import Refusal
from ..gguf.shards import sibling_paths

WEIGHT_PATTERNS = ("*.gguf", "*.safetensors")
# Configuration, tokenizer and chat template. Never Python: a repository's code is not run.
SUPPORT_PATTERNS = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken")
MANIFEST = "manifest.json"


def matches(name: str, patterns: Iterable[str]) -> bool:
    """As in a shell, `*` does not cross a slash."""
    return any(
        (name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)) or name == pattern
        for pattern in patterns
    )


def is_weights(name: str) -> bool:
    return name.endswith((".gguf", ".safetensors"))


def choose_weights(names: list[str], patterns: list[str] | None, origin: str) -> list[str]:
    """The files of exactly one model. Choosing one shard of a GGUF chooses all of them."""
    available = sorted(name for name in names if is_weights(name) and _is_visible(name))
    chosen = [name for name in available if matches(name, patterns or WEIGHT_PATTERNS)]
    if not chosen:
        raise Refusal(
            f"{origin} has no weights that match {', '.join(patterns or WEIGHT_PATTERNS)}. "
            f"Set source.files in the model's profile. It has: {_summary(available)}."
        )
    if all(name.endswith(".safetensors") for name in chosen):
        if len({PurePosixPath(name).parent for name in chosen}) == 1:
            return chosen
    elif set(chosen) <= set(shards := [str(path) for path in sibling_paths(Path(chosen[0]))]):
        if missing := [name for name in shards if name not in available]:
            raise Refusal(f"{missing[0]} is missing from {origin}. Every shard is needed.")
        return shards
    raise Refusal(
        f"{origin} has more than one model: {_summary(chosen)}. "
        "Choose one with source.files in the model's profile."
    )


def choose_support(names: list[str], weights: list[str]) -> list[str]:
    """The small files at the top, then those beside the weights, which take their place."""
    folders = dict.fromkeys([PurePosixPath(), *(PurePosixPath(name).parent for name in weights)])
    return [
        name
        for folder in folders
        for name in sorted(names)
        if (path := PurePosixPath(name)).parent == folder
        and matches(path.name, SUPPORT_PATTERNS)
        and path.name != MANIFEST
        and _is_visible(name)
    ]


def list_folder(folder: Path, patterns: list[str] | None) -> list[str]:
    """Names as deep as the patterns reach, links included."""
    if not folder.is_dir():
        raise Refusal(
            f"{folder} is not a folder on the host. Correct the path in the model's profile; to "
            "choose one file in a folder, add `files`."
        )
    depth = max(pattern.count("/") for pattern in patterns or [""])
    return [
        str(path.relative_to(folder))
        for level in range(depth + 1)
        for path in folder.glob("*/" * level + "*")
        if not path.is_dir()
    ]


def cache_digest(path: Path) -> str | None:
    """A Hub cache names each large blob after its SHA-256."""
    blob = path.resolve()
    named = blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name)
    return blob.name if named else None


def _is_visible(name: str) -> bool:
    return not PurePosixPath(name).name.startswith(".")


def _summary(names: list[str]) -> str:
    models = list(dict.fromkeys(re.sub(r"-\d{5}-of-", "-*-of-", name) for name in names))
    return ", ".join(models[:30]) + (" and more" if len(models) > 30 else "") or "none"
