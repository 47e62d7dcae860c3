#!/usr/bin/python
"""Report everything that would stop a deployment."""

from __future__ import annotations

DOCUMENTATION = r"""
module: preflight
short_description: Report everything that would stop a deployment
description:
  - Changes nothing. Fails with every problem it finds, each with its remedy.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.spec]
options:
  stage:
    description: V(host) needs nothing installed. V(gpu) needs the driver and the environment.
    type: str
    choices: [host, gpu]
    default: host
  python:
    description: The serving environment's interpreter.
    type: path
  script:
    description: The text of the GPU probes' script.
    type: str
  environment:
    description: The service's own variables, from the C(service_environment) filter.
    type: dict
    default: {}
  secrets:
    description:
      - C(vllm_service_environment), with which the GPU probes run.
      - From the P(glmserve.deploy.secrets#lookup) lookup.
    type: str
    default: "{}"
"""

EXAMPLES = r"""
- name: Check the host
  glmserve.deploy.preflight:
    spec: "{{ glmserve_spec }}"
"""

RETURN = r"""
build_jobs:
  description: How many compilers the memory that is available now can hold.
  type: int
  returned: success
service_build_jobs:
  description: How many compilers each worker may start. It is the same from run to run.
  type: int
  returned: success
gpu_bytes:
  description: The memory of the smallest GPU that the service would take, or 0.
  type: int
  returned: success
visible_devices:
  description: CUDA_VISIBLE_DEVICES for the service, if it must pass over a smaller card.
  type: str
  returned: success
group_interface:
  description: The interface at which the other hosts of its group reach this one, or nothing.
  type: str
  returned: success
"""

from typing import Any

from ..module_utils.common.host import Host
from ..module_utils.common.module import SECRETS, SPEC, run_module
from ..module_utils.common.refusal import Refusal
from ..module_utils.nvidia.devices import selection
from ..module_utils.preflight.checks import build_jobs, service_gpus, smallest_memory
from ..module_utils.preflight.network import interfaces
from ..module_utils.preflight.stages import Prober, inspect_gpus, inspect_host, report
from ..module_utils.spec import Spec


def inspect(options: dict[str, Any], _check_mode: bool) -> dict[str, Any]:
    host, spec = Host(), Spec.from_record(options["spec"])
    environment = options["environment"] | options["secrets"].get("vllm_service_environment", {})
    findings = (
        inspect_gpus(host, spec, Prober(options["python"], options["script"], environment))
        if options["stage"] == "gpu"
        else inspect_host(host, spec)
    )
    if problems := report(findings, spec.preflight.ignore):
        raise Refusal(problems)
    layout = spec.layout
    gpus = service_gpus(host, layout) if layout.gpus else []
    address = layout.members[layout.member]["address"] if layout.members else None
    return {
        "changed": False,
        "build_jobs": build_jobs(host, host.available_memory_bytes),
        "service_build_jobs": build_jobs(host, host.memory_bytes // (2 * layout.workers)),
        "gpu_bytes": smallest_memory(gpus),
        "visible_devices": selection(host, gpus) if layout.visible_devices is None else "",
        "group_interface": interfaces(host).get(address, "") if address else "",
    }


def main() -> None:
    options = {
        "spec": SPEC,
        "stage": {"type": "str", "choices": ["host", "gpu"], "default": "host"},
        "python": {"type": "path"},
        "script": {"type": "str"},
        "environment": {"type": "dict", "default": {}},
        "secrets": SECRETS,
    }
    run_module(inspect, options, required_if=[("stage", "gpu", ("python", "script"))])


if __name__ == "__main__":
    main()
