"""Folders that are built once, in place, and never changed."""

import shutil
from collections.abc import Callable
from pathlib import Path

from .records import locked
from .system import run, write_file

COMPLETE = ".complete"


def is_built(folder: Path) -> bool:
    return (folder / COMPLETE).exists()


def build_once(folder: Path, build: Callable[[Path], None]) -> None:
    """Scripts in a Python environment name their own path, so a marker stands in for a rename."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent):
        if is_built(folder):
            return
        shutil.rmtree(folder, ignore_errors=True)
        try:
            build(folder)
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        run("sync", "--file-system", folder)
        write_file(folder / COMPLETE, "")
