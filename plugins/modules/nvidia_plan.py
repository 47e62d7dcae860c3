#!/usr/bin/python
"""Work out what a host lacks of NVIDIA's driver or CUDA toolkits."""

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_plan
short_description: Work out what a host lacks of NVIDIA's driver or CUDA toolkits
description:
  - Changes nothing. Fails if something stands in the way, and says what to do about it.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.spec]
options:
  part:
    description: What to plan.
    type: str
    choices: [driver, toolkits]
    required: true
"""

EXAMPLES = r"""
- name: See what the driver needs
  glmserve.deploy.nvidia_plan:
    spec: "{{ glmserve_spec }}"
    part: driver
"""

RETURN = r"""
plan:
  description:
    - What is left to do. C(packages) for both parts, C(home) for toolkits, and for the driver
      C(version), C(pin), C(headers), C(utilities), C(files), C(rivals), C(modules), C(services)
      and C(reboot_reason).
  type: dict
  returned: success
"""

from dataclasses import asdict
from typing import Any

from ..module_utils.common.host import Host
from ..module_utils.common.module import SPEC, run_module
from ..module_utils.common.refusal import Refusal
from ..module_utils.nvidia.driver import plan_driver
from ..module_utils.nvidia.toolkit import plan_toolkits
from ..module_utils.spec import Spec


def work_out(options: dict[str, Any], _check_mode: bool) -> dict[str, Any]:
    host, nvidia = Host(), Spec.from_record(options["spec"]).nvidia
    plan = asdict(
        plan_driver(host, nvidia.version, nvidia.install, nvidia.reboot)
        if options["part"] == "driver"
        else plan_toolkits(host, nvidia.toolkits)
    )
    if problems := plan.pop("problems"):
        raise Refusal("\n\n".join(problems))
    return {"changed": False, "plan": plan}


def main() -> None:
    part = {"type": "str", "choices": ["driver", "toolkits"], "required": True}
    run_module(work_out, {"spec": SPEC, "part": part})


if __name__ == "__main__":
    main()
