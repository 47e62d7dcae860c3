"""Installing packages. Ansible's apt module takes a proxy only from the task's environment."""

from __future__ import annotations

import os
from pathlib import Path

from .commands import run, wait_until
from .refusal import Refusal

LOCK_SECONDS = 600  # a new host runs unattended-upgrades at its first boot


def _in_state(*states: str) -> list[str]:
    listing = run("dpkg-query", "-Wf", "${db:Status-Status} ${Package}\n").splitlines()
    return [name for state, name in map(str.split, listing) if state in states]


def missing(*names: str) -> list[str]:
    installed = _in_state("installed")
    return [name for name in names if name not in installed]


def unconfigured() -> list[str]:
    return _in_state("half-configured", "unpacked")


def update() -> None:
    """apt-get waits for dpkg's lock by itself, but not for that of the package lists."""

    def has_updated() -> bool:
        try:
            run("env", "LC_ALL=C", "apt-get", "--quiet=2", "update")
        except Refusal as refusal:
            if "Could not get lock" in str(refusal):
                return False
            raise
        return True

    if not wait_until(has_updated, LOCK_SECONDS, interval=2):
        raise Refusal("Another program holds apt's lock. Let it finish, and run again.")


def install(*arguments: str | Path) -> None:
    _apt_get("install", *arguments)


def remove(*names: str) -> None:
    _apt_get("remove", *names)


def _apt_get(*arguments: str | Path) -> None:
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    run(
        *("apt-get", "--quiet=2", "--yes", "--no-install-recommends"),
        *("-o", f"DPkg::Lock::Timeout={LOCK_SECONDS}", "-o", "DPkg::Options::=--force-confold"),
        *arguments,
    )
