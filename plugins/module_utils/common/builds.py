"""Folders that are built once, in place, and never changed: environments, plugins and agents.

Scripts in a Python environment name their own path, so a marker stands in for a rename. It lists
each file with its size and time, so that damage is found without reading them.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from .commands import run
from .files import read_file, write_file
from .records import locked

COMPLETE = ".complete"


def is_built(folder: Path) -> bool:
    return (folder / COMPLETE).exists()


def damaged_files(folder: Path) -> list[Path]:
    """What is gone or has changed since the build. Files that were added do not count."""
    if (listed := read_file(folder / COMPLETE)) is None:
        return [folder / COMPLETE]
    lost = set(listed.splitlines()) - set(_listing(folder).splitlines())
    return sorted(folder / line.split(" ", 2)[-1] for line in lost)


def ensure_built(folder: Path, build: Callable[[Path], None], check_mode: bool = False) -> bool:
    """Build the folder unless it is whole. Return whether that was needed."""
    if is_built(folder) and not (folder / COMPLETE).stat().st_size and not check_mode:
        write_file(folder / COMPLETE, _listing(folder))  # format 1's markers are empty
    needed = bool(damaged_files(folder))
    if needed and not check_mode:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.parent):
            if damaged_files(folder):  # unless another run has just built it
                _rebuild(folder, build)
    return needed


def set_aside(folder: Path) -> Path:
    """Where a damaged folder waits while it is built again."""
    return folder.with_name(f".{folder.name}")


def _rebuild(folder: Path, build: Callable[[Path], None]) -> None:
    """A running service may depend on what is left of the folder, so a failure puts it back."""
    former = set_aside(folder)
    shutil.rmtree(former, ignore_errors=True)
    if is_built(folder):
        folder.rename(former)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        build(folder)
        run("sync", "--file-system", folder)
        write_file(folder / COMPLETE, _listing(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        if former.exists():
            former.rename(folder)
        raise
    shutil.rmtree(former, ignore_errors=True)


def _listing(folder: Path) -> str:
    skipped = ("(", "-name", "__pycache__", "-o", "-name", COMPLETE, ")", "-prune")
    return run("find", f"{folder}/", *skipped, "-o", "!", "-type", "d", "-printf", "%s %Ts %P\n")
