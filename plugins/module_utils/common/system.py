"""Commands, files and waiting."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .records import FORMAT, publish
from .refusal import Refusal


def run(*command: str | Path, tail: int = 40) -> str:
    """Return a command's output, or fail with its last lines."""
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise Refusal(f"Cannot run {command[0]}: {error.strerror}.") from error
    if result.returncode:
        lines = (result.stdout + result.stderr).strip().splitlines()[-tail:]
        raise Refusal("\n".join(lines) or f"{command[0]} exited with {result.returncode}.")
    return result.stdout


def unit_property(unit: str, name: str) -> str:
    return run("systemctl", "show", "--value", f"--property={name}", unit).strip()


def wait_until(condition: Callable[[], object], seconds: float, interval: float = 0.1) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True


def read_file(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8")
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
