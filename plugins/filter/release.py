"""Filters that turn the Spec into a release's parts."""

import base64
import hashlib
import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..module_utils.common.records import short_hash
from ..plugin_utils.spec.groups import require_agreement
from ..plugin_utils.spec.release_parts import release_parts, service_environment


def agree_as_a_group(specs: list[dict[str, Any]]) -> bool:
    """Refuse a group whose hosts' Specs differ where they must not."""
    shared = [
        {
            "model": [spec["model"]["name"], spec["model"]["merge"]],
            "plugin": short_hash(source_archive(spec["software"]["plugin_source"])),
            "flags": spec["service"]["flags"],
            "device": spec["layout"]["device"],
            "port": spec["layout"]["group_port"],
        }
        for spec in specs
    ]
    require_agreement(specs[0]["layout"]["members"], shared)
    return True


def source_archive(project: str) -> str:
    """A project's pyproject.toml and src/ as a base64 tar archive, whose bytes only they decide."""
    root = Path(project).expanduser()
    sources = [
        path
        for path in sorted(root.glob("src/**/*"))
        if path.is_file() and not any(map(_is_litter, path.relative_to(root).parts))
    ]
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in [root / "pyproject.toml", *sources]:
            member = tarfile.TarInfo(f"source/{path.relative_to(root)}")
            content = path.read_bytes()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return base64.b64encode(packed.getvalue()).decode()


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.endswith(("__pycache__", ".egg-info", "~"))


def file_digest(path: str) -> str:
    with Path(path).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "agree_as_a_group": agree_as_a_group,
            "file_digest": file_digest,
            "release_parts": release_parts,
            "service_environment": service_environment,
            "source_archive": source_archive,
        }
