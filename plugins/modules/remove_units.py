#!/usr/bin/python
"""Stop and delete systemd units."""

from __future__ import annotations

DOCUMENTATION = """
module: remove_units
short_description: Stop, disable and delete systemd units
description:
  - A unit that does not exist is skipped. Drop-in files are left alone.
author: The glmserve project (!UNKNOWN)
options:
  names: {description: The units in stopping order., type: list, elements: str, required: true}
"""

EXAMPLES = r"""
- name: Remove the gateway
  glmserve.deploy.remove_units:
    names: [glmserve-gateway.service]
"""

RETURN = r"""
# Only the usual values.
"""

from pathlib import Path
from typing import Any

from ..module_utils.common.commands import run, unit_property
from ..module_utils.common.module import run_module


def remove(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    present = [name for name in options["names"] if unit_property(name, "FragmentPath")]
    for name in [] if check_mode else present:
        run("systemctl", "disable", "--now", name)
        # The unit of a release on trial hides the proved one.
        while file := unit_property(name, "FragmentPath"):
            Path(file).unlink()
            run("systemctl", "daemon-reload")
    return {"changed": bool(present)}


def main() -> None:
    run_module(remove, {"names": {"type": "list", "elements": "str", "required": True}})


if __name__ == "__main__":
    main()
