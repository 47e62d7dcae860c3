"""Puts the agent and its units on a host. An agent takes over only when its release is proved."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

from ..common import paths
from ..common.builds import damaged_files, ensure_built
from ..common.commands import run, unit_property
from ..common.files import file_diffs, record_text, step_diff, write_file, write_link
from ..common.records import short_hash
from ..common.refusal import Refusal
from . import cli, command, proof, service  # noqa: F401  Ansible ships only what is imported
from .release import Release, startable

PACKAGE = "glmserve_host"
FOLLOWER = "glmserve-follower.socket"
UNITS = Path("/etc/systemd/system")
LAUNCHER = f"""\
#!/usr/bin/python3 -I
import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
from {PACKAGE}.agent.cli import main

main()
"""

Diffs = list[dict[str, str]]


def _sources(package: Any, folder: str) -> Iterator[tuple[str, str]]:
    """The code that this very module came with."""
    for entry in package.iterdir():
        if entry.is_dir():
            yield from _sources(entry, f"{folder}/{entry.name}")
        elif entry.name.endswith(".py"):
            yield f"{folder}/{entry.name}", entry.read_text(encoding="utf-8")


def install(
    units: dict[str, str], settings: dict[str, Any], check_mode: bool
) -> tuple[Path, Diffs]:
    """Return the folder of the agent that this module came with, and what changed."""
    agent, diffs = _install_code(check_mode)
    relinked = _link_command(agent, check_mode)
    if not check_mode:
        _migrate_from_format_1()
    is_watchdog_outdated = bool(relinked or (diffs and command.is_linked_to(agent)))
    return agent, diffs + relinked + _install_units(
        units, settings, is_watchdog_outdated, check_mode
    )


def _install_code(check_mode: bool) -> tuple[Path, Diffs]:
    code = dict(_sources(resources.files(str(__package__).rpartition(".")[0]), PACKAGE))
    code[command.LAUNCHER] = LAUNCHER
    agent = paths.AGENTS / short_hash(code)

    def write(folder: Path) -> None:
        for name, text in code.items():
            write_file(folder / name, text, 0o755 if name == command.LAUNCHER else 0o644)

    changed = ensure_built(agent, write, check_mode)
    return agent, [step_diff(f"install the agent in {agent}")] * changed


def _link_command(agent: Path, check_mode: bool) -> Diffs:
    """`agent` stands in where the proved release has none that works."""
    current = Release.linked(paths.CURRENT)
    choices = [current and current.agent, current and paths.COMMAND.resolve().parent]
    chosen = next((each for each in choices if each and not damaged_files(each)), agent)
    if command.is_linked_to(chosen):
        return []
    if not check_mode:
        write_link(paths.COMMAND, chosen / command.LAUNCHER)
    return [step_diff(f"link {paths.COMMAND} to {chosen}")]


def _install_units(
    units: dict[str, str], settings: dict[str, Any], restart: bool, check_mode: bool
) -> Diffs:
    files = {UNITS / name: text for name, text in units.items()}
    files[paths.SETTINGS] = record_text(settings)
    running = [name for name in (command.WATCHDOG, FOLLOWER) if name in units]
    obsolete = [] if FOLLOWER in units else sorted(UNITS.glob("glmserve-follower*"))
    diffs = file_diffs(files) + [step_diff(f"remove {path}") for path in obsolete]
    diffs = diffs or [
        step_diff(f"start {name}")
        for name in running
        if restart
        or unit_property(name, "ActiveState") not in ("active", "activating")
        or unit_property(name, "UnitFileState") != "enabled"
    ]
    if diffs and not check_mode:
        if UNITS / FOLLOWER in obsolete:
            run("systemctl", "disable", "--now", FOLLOWER)
        for path in obsolete:
            path.unlink()
        for path, text in files.items():
            write_file(path, text)
        run("systemctl", "enable", *running)
        run("systemctl", "restart", *running)
    return diffs


def _migrate_from_format_1() -> None:
    """Have the proved unit prove its starts, and prove the process that is running.

    That opens the door before the gateway begins to use it, so clients notice nothing.
    """
    if not paths.FORMAT_1_AGENT.exists():
        return
    if proved := startable(paths.CURRENT):
        write_file(paths.PROVED_UNIT, proved.unit)
        run("systemctl", "daemon-reload")
    if (running := service.loaded()) and service.state() == "active":
        with suppress(Refusal):  # the start's record has the reason
            proof.check_files(running)
            if running == proved:
                proof.admit(running)
    shutil.rmtree(paths.FORMAT_1_AGENT)
