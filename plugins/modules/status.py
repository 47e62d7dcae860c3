#!/usr/bin/python
"""Report what a host serves."""

from __future__ import annotations

DOCUMENTATION = """
module: status
short_description: Report the release, model, health, GPU memory and endpoint
description:
  - Changes nothing. C(glmserve status) on the host prints the same.
author: The glmserve project (!UNKNOWN)
options:
  require_idle:
    description:
      - Report nothing, but fail if a deployment is running or vllm.service is someone else's.
    type: bool
    default: false
  follower:
    description: With O(require_idle), also fail if the host serves a model of its own.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Read the status
  glmserve.deploy.status:
  register: report
"""

RETURN = """
status: {description: The report., type: dict, returned: unless O(require_idle)}
"""

from pathlib import Path
from typing import Any

from ..module_utils.agent import deployments, service
from ..module_utils.agent.status import status
from ..module_utils.common import paths
from ..module_utils.common.commands import unit_property
from ..module_utils.common.module import run_module
from ..module_utils.common.refusal import Refusal


def _serves_alone() -> bool:
    starts_at_boot = unit_property(service.UNIT, "UnitFileState") == "enabled"
    return not service.follows() and (starts_at_boot or service.state() in ("active", "activating"))


def report(options: dict[str, Any], _check_mode: bool) -> dict[str, Any]:
    if not options["require_idle"]:
        return {"status": status()}
    deployments.refuse_if_running()
    unit = unit_property(service.UNIT, "FragmentPath")
    if unit and Path(unit) not in (paths.TRIAL_UNIT, paths.PROVED_UNIT):
        raise Refusal(
            f"{unit} is not glmserve's, and is left as it is. Stop that service, move the file "
            "away, run `systemctl daemon-reload`, and run this again."
        )
    if options["follower"] and _serves_alone():
        raise Refusal(
            "This host has an endpoint of its own, which joining a group would end, and which the "
            "group's rollback would not restore. If that is what you want, run `systemctl "
            "disable --now vllm` on it, and run this again."
        )
    return {}


def main() -> None:
    switch = {"type": "bool", "default": False}
    run_module(report, {"require_idle": switch, "follower": switch})


if __name__ == "__main__":
    main()
