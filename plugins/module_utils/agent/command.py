"""The host's `glmserve` command, which the watchdog runs too. It follows the proved release."""

from pathlib import Path

from ..common import paths
from ..common.commands import run
from ..common.files import write_link

WATCHDOG = "glmserve-watchdog.service"
LAUNCHER = "glmserve"  # in an agent's folder


def is_linked_to(agent: Path) -> bool:
    return paths.COMMAND.resolve() == (agent / LAUNCHER).resolve()


def link_to(agent: Path | None) -> None:
    if agent and not is_linked_to(agent):
        write_link(paths.COMMAND, agent / LAUNCHER)
        run("systemctl", "try-restart", "--no-block", WATCHDOG)
