"""Filters that turn an inventory and a profile into a release's parts."""

import base64
import hashlib
import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..plugin_utils.spec.flags import checked_environment, checked_flags
from ..plugin_utils.spec.gate import checked_gate
from ..plugin_utils.spec.groups import agreeing_followers
from ..plugin_utils.spec.serve_config import render


def serve_config(model: dict[str, Any], **options: Any) -> dict[str, dict[str, Any]]:
    return render(model=model, **options)


def source_archive(project: str) -> str:
    """A project's pyproject.toml and src/ as a base64 tar archive, whose bytes only they decide."""
    root = Path(project).expanduser()
    sources = [
        path
        for path in sorted(root.glob("src/**/*"))
        if path.is_file() and not any(map(_is_litter, path.relative_to(root).parts))
    ]
    if not sources or not (root / "pyproject.toml").is_file():
        raise ValueError(f"{root} lacks pyproject.toml or src/. Check sparse_backend_source.")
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
            "agreeing_followers": agreeing_followers,
            "checked_environment": checked_environment,
            "checked_flags": checked_flags,
            "checked_gate": checked_gate,
            "file_digest": file_digest,
            "serve_config": serve_config,
            "source_archive": source_archive,
        }
