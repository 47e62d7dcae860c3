"""Running commands, and waiting."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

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
