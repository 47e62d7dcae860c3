"""Puts the agent and its units on a host."""

from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from ..common import paths
from ..common.system import file_diffs, record_text, run, step_diff, unit_property, write_file
from . import cli

PACKAGE = "glmserve_host"
WATCHDOG = "glmserve-watchdog.service"
FOLLOWER = "glmserve-follower.socket"
UNITS = Path("/etc/systemd/system")
LAUNCHER = f"""\
#!/usr/bin/python3 -IB
import sys

sys.path.insert(0, "{paths.AGENT}")
from {PACKAGE}.agent.cli import main

main()
"""


def _sources(package: Any, folder: Path) -> Iterator[tuple[Path, str]]:
    """The code that this very module came with."""
    for entry in package.iterdir():
        if entry.is_dir():
            yield from _sources(entry, folder / entry.name)
        else:
            yield folder / entry.name, entry.read_text(encoding="utf-8")


def install(
    units: dict[str, str], settings: dict[str, Any], check_mode: bool
) -> list[dict[str, str]]:
    """Return what changed, as diffs."""
    code = dict(_sources(resources.files(str(__package__)), paths.AGENT / PACKAGE))
    code[paths.COMMAND] = LAUNCHER
    configuration = {UNITS / name: text for name, text in units.items()}
    configuration[paths.SETTINGS] = record_text(settings)
    running = [name for name in (WATCHDOG, FOLLOWER) if name in units]
    obsolete = [] if FOLLOWER in units else sorted(UNITS.glob("glmserve-follower*"))
    diffs = file_diffs(configuration) + [step_diff(f"remove {path}") for path in obsolete]
    if file_diffs(code):
        diffs.append(step_diff(f"install the agent in {paths.AGENT}"))
    diffs = diffs or [
        step_diff(f"start {name}")
        for name in running
        if unit_property(name, "ActiveState") != "active"
    ]
    if diffs and not check_mode:
        if UNITS / FOLLOWER in obsolete:
            run("systemctl", "disable", "--now", FOLLOWER)
        for path in obsolete:
            path.unlink()
        for path, text in (code | configuration).items():
            write_file(path, text, 0o755 if path == paths.COMMAND else 0o644)
        run("systemctl", "enable", *running)
        run("systemctl", "restart", *running)
    return diffs
