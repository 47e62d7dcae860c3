"""Files that are replaced at one stroke, and compared before they are."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from .records import FORMAT, publish


def read_file(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None


def write_file(path: Path, text: str, mode: int = 0o644) -> None:
    """Replace a file so that a power cut leaves the old text or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=path.parent, prefix=".", delete=False
    ) as file:
        file.write(text)
        os.fchmod(file.fileno(), mode)
    publish(Path(file.name), path)


def write_link(path: Path, target: Path) -> None:
    temporary = path.with_name(f".{path.name}")
    temporary.unlink(missing_ok=True)
    temporary.symlink_to(target)
    publish(temporary, path)


def record_text(record: dict[str, Any]) -> str:
    """A record for a set of files that is compared before it is written."""
    return json.dumps({**record, "format": FORMAT}, indent=2, sort_keys=True) + "\n"


def step_diff(step: str) -> dict[str, str]:
    """A change that Ansible shows as one line, in place of a file's text."""
    return {"prepared": f"{step}\n"}


def file_diffs(files: dict[Path, str]) -> list[dict[str, str]]:
    """What writing these files would change, in the form that Ansible shows."""
    return [
        {"before_header": str(path), "before": old or "", "after_header": str(path), "after": text}
        for path, text in files.items()
        if (old := read_file(path)) != text
    ]
