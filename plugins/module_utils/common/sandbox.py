"""Commands that run with the service's user, environment and restrictions."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .files import write_file

SCRATCH = "/run"  # the sandbox has a /tmp of its own


def environment_file(environment: dict[str, str]) -> str:
    """Quote variables for EnvironmentFile=, which expands neither % nor $."""
    escaped = {name: re.sub(r'(["\\`$])', r"\\\1", value) for name, value in environment.items()}
    return "".join(f'{name}="{value}"\n' for name, value in sorted(escaped.items()))


def confined(properties: Iterable[str], *command: str, seconds: int | None = None) -> list[str]:
    """`properties` are lines of a unit's [Service] section."""
    limited = [*properties, f"RuntimeMaxSec={seconds or 'infinity'}"]
    literal = [word.replace("$", "$$") for word in command]
    # env finds the program on the service's PATH, where systemd-run would use the caller's.
    return [
        *("systemd-run", "--quiet", "--pipe", "--wait", "--collect"),
        *(f"--property={each}" for each in limited),
        *("env", *literal),
    ]


@contextmanager
def before_a_release(
    sandbox: list[str], environment: dict[str, str], files: dict[str, str] | None = None
) -> Iterator[list[str]]:
    """The properties for a command that runs in a folder with `files`. Secrets go in a file too."""
    with tempfile.TemporaryDirectory(dir=SCRATCH, prefix="glmserve-") as name:
        folder = Path(name)
        write_file(folder / "environment", environment_file(environment), 0o600)
        for each, text in (files or {}).items():
            write_file(folder / each, text)
        folder.chmod(0o755)
        yield [*sandbox, f"EnvironmentFile={folder}/environment", f"WorkingDirectory={folder}"]
