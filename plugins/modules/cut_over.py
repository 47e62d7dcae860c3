"""Start a deployment on the host, and follow it."""

DOCUMENTATION = """
module: cut_over
short_description: Stage, start and prove a release, or return to the one before
description:
  - The work is done by a systemd unit on the host, and goes on if Ansible is stopped. The task
    shows each phase with the time elapsed, and fails unless the release ends up serving.
author: glmserve
options:
  release: {description: A release's id or C(previous)., type: str}
  time_kernels:
    description: Instead, stop the serving release, run its kernel benchmark, and prove it again.
    type: bool
  job: {description: Set by the action plugin to the job that it follows., type: str}
  phase: {description: Set by the action plugin to the phase that it last showed., type: str}
"""

RETURN = """
deployment:
  description: The outcome, the phases with their seconds, the gate's answers and any C(kernels).
  type: dict
  returned: unless in check mode
"""

from typing import Any

from ..module_utils.agent import deployments
from ..module_utils.agent.kernel_timing import release_to_time
from ..module_utils.agent.release import Release, startable
from ..module_utils.common import paths
from ..module_utils.common.module import run_module
from ..module_utils.common.refusal import Refusal

REPORT_INTERVAL = 15


def chosen(name: str) -> Release:
    if name != "previous":
        return Release(name)
    if previous := startable(paths.PREVIOUS):
        return previous
    raise Refusal("This host has no previous release to return to.")


def advance(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    job_id = options["job"]
    if not job_id:
        timing = ["--time-kernels"] if options["time_kernels"] else []
        release = release_to_time() if timing else chosen(options["release"])
        if check_mode:
            return {"changed": True, "msg": f"Would cut over to release {release.id}."}
        job_id = deployments.launch(release, *timing)
    return {"deployment": deployments.follow(job_id, options["phase"], REPORT_INTERVAL)}


if __name__ == "__main__":
    run_module(
        advance,
        {"release": {}, "time_kernels": {"type": "bool"}, "job": {}, "phase": {}},
        required_one_of=[("release", "time_kernels")],
    )
