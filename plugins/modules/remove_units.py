"""Stop and delete systemd units."""

DOCUMENTATION = """
module: remove_units
short_description: Stop, disable and delete systemd units
description:
  - A unit that does not exist is skipped. Drop-in files are left alone.
author: glmserve
options:
  names: {description: The units in stopping order., type: list, elements: str, required: true}
"""

from pathlib import Path
from typing import Any

from ..module_utils.common.module import run_module
from ..module_utils.common.system import run, unit_property


def remove(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    present = [name for name in options["names"] if unit_property(name, "FragmentPath")]
    for name in [] if check_mode else present:
        run("systemctl", "disable", "--now", name)
        # The unit of a release on trial hides the proved one.
        while file := unit_property(name, "FragmentPath"):
            Path(file).unlink()
            run("systemctl", "daemon-reload")
    return {"changed": bool(present)}


if __name__ == "__main__":
    run_module(remove, {"names": {"type": "list", "elements": "str", "required": True}})
