#!/usr/bin/python
"""Stage, start and prove a release, or return to the one before."""

from __future__ import annotations

DOCUMENTATION = r"""
module: cut_over
short_description: Stage, start and prove a release, or return to the one before
description:
  - The work is done by a job on the host, and goes on if Ansible is stopped. The task shows each
    phase with the time elapsed, and fails unless the release ends up serving.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.follow]
options:
  release:
    description: A release's id, or V(previous).
    type: str
  restart:
    description: Start the release again even if it is serving.
    type: bool
    default: false
  time_kernels:
    description: Instead, stop the serving release, run its kernel benchmark, and prove it again.
    type: bool
"""

EXAMPLES = r"""
- name: Roll back
  glmserve.deploy.cut_over:
    release: previous
"""

RETURN = r"""
deployment:
  description: The outcome, the phases with their seconds, the gate's answers and any C(kernels).
  type: dict
  returned: unless in check mode
"""

from typing import Any

from ..module_utils.agent.cutover import CutOver
from ..module_utils.agent.deployments import JOB, SUCCESSES
from ..module_utils.agent.kernel_timing import KernelTiming, release_to_time
from ..module_utils.agent.release import Release, startable
from ..module_utils.common import paths
from ..module_utils.common.jobs import unfinished
from ..module_utils.common.module import FOLLOW, run_module
from ..module_utils.common.refusal import Refusal


def chosen(options: dict[str, Any]) -> CutOver:
    if paths.FORMAT_1_AGENT.exists() and options["release"] in (None, "previous"):
        raise Refusal(
            "An earlier glmserve deployed this host. Run the site playbook once, or use the "
            "playbooks of that glmserve."
        )
    if options["time_kernels"]:
        return KernelTiming(release_to_time())
    if options["release"] != "previous":
        return CutOver(Release(options["release"]), options["restart"])
    if previous := startable(paths.PREVIOUS):
        return CutOver(previous)
    raise Refusal("This host has no previous release to return to.")


def advance(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not (follow := options["follow"]):
        cut_over = chosen(options)
        if check_mode:
            return {"changed": True, "msg": f"Would cut over to release {cut_over.target.id}."}
        follow = {"key": cut_over.launch(), "phase": None}
    record = JOB.follow(**follow)
    if not (outcome := record["outcome"]):
        return unfinished(record)
    phases = ", ".join(f"{phase['name']} {phase['seconds']} s" for phase in record["phases"])
    return {
        "changed": outcome not in ("unchanged", "rejected"),
        "failed": outcome not in SUCCESSES,
        "progress": f"{outcome.replace('_', ' ')}: {phases}" if phases else outcome,
        "msg": record.pop("message"),
        "deployment": record,
    }


def main() -> None:
    options = {
        "release": {"type": "str"},
        "restart": {"type": "bool", "default": False},
        "time_kernels": {"type": "bool"},
        "follow": FOLLOW,
    }
    run_module(advance, options, required_one_of=[("release", "time_kernels")])


if __name__ == "__main__":
    main()
