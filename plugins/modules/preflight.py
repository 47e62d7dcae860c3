"""Report everything that would stop a deployment on this host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: preflight
short_description: Report everything that would stop a deployment
description: Changes nothing. Fails with every problem it finds, each with its remedy.
author: glmserve
options:
  stage:
    description: V(host) needs nothing installed. V(gpu) needs the driver and the environment.
    type: str
    choices: [host, gpu]
    default: host
  device:
    description: What is to serve the model.
    type: str
    choices: [gpu, cpu]
    default: gpu
  profile:
    description: A model profile, as the P(glmserve.deploy.model_profile#lookup) lookup returns it.
    type: dict
    required: true
  flags:
    description: C(vllm serve) flags that override the profile's.
    type: dict
    default: {}
  store:
    description: The model store's folder.
    type: path
    required: true
  merge:
    description: Whether GGUF shards will be merged.
    type: bool
    default: true
  driver:
    description: The same as this option of M(glmserve.deploy.nvidia_plan).
    type: dict
    default: {}
  toolkits:
    description: The CUDA toolkits wanted.
    type: list
    elements: str
    default: ["13.1"]
  environment:
    description: The service's own environment variables.
    type: dict
    default: {}
  hosts:
    description: How many hosts share the model's pipeline stages.
    type: int
    default: 1
  group_address:
    description: Where the other hosts of its group reach this one, if it is in a group.
    type: str
  variable_problems:
    description: Problems that the controller found, for the same report.
    type: list
    elements: str
    default: []
  ignore:
    description: Checks to leave out, by the names in the report.
    type: list
    elements: str
    default: []
  python:
    description: The serving environment's interpreter.
    type: path
  script:
    description: The text of the GPU probes' script.
    type: str
  user:
    description: The user that the probes run as.
    type: str
    default: glmserve
  p2p:
    description: Whether the service will use peer access between GPUs.
    type: bool
    default: true
  timeout:
    description: Seconds for each of the probes' two stages.
    type: int
    default: 60
attributes:
  check_mode:
    description: The module only reads.
    support: full
"""

EXAMPLES = r"""
- name: Check a host for GLM-5
  glmserve.deploy.preflight:
    profile: "{{ lookup('glmserve.deploy.model_profile', 'glm-5-q4') }}"
    store: /var/lib/glmserve/models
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
group_interface:
  description: The interface that has O(group_address).
  type: str
  returned: success
"""

from itertools import chain

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.common.host import Host
from ..module_utils.common.refusal import Refusal
from ..module_utils.nvidia.driver import DRIVER_OPTIONS
from ..module_utils.nvidia.toolkit import DEFAULT_VERSIONS
from ..module_utils.preflight.checks import Deployment, build_jobs
from ..module_utils.preflight.network import interfaces
from ..module_utils.preflight.stages import inspect_gpus, inspect_host, report
from ..module_utils.store.request import Request


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "stage": {"choices": ["host", "gpu"], "default": "host"},
            "device": {"choices": ["gpu", "cpu"], "default": "gpu"},
            "profile": {"type": "dict", "required": True},
            "flags": {"type": "dict", "default": {}},
            "store": {"type": "path", "required": True},
            "merge": {"type": "bool", "default": True},
            "driver": {"type": "dict", "default": {}, "options": DRIVER_OPTIONS},
            "toolkits": {"type": "list", "elements": "str", "default": DEFAULT_VERSIONS},
            "environment": {"type": "dict", "default": {}},
            "hosts": {"type": "int", "default": 1},
            "group_address": {"type": "str"},
            "variable_problems": {"type": "list", "elements": "str", "default": []},
            "ignore": {"type": "list", "elements": "str", "default": []},
            "python": {"type": "path"},
            "script": {"type": "str"},
            "user": {"type": "str", "default": "glmserve"},
            "p2p": {"type": "bool", "default": True},
            "timeout": {"type": "int", "default": 60},
        },
        required_if=[("stage", "gpu", ("python", "script"))],
        supports_check_mode=True,
    )
    params, host = module.params, Host()
    try:
        model = Request.from_profile(
            *(params[name] for name in ("store", "profile", "flags", "merge"))
        )
    except Refusal as error:
        module.fail_json(msg=f"In vllm_service_flags, {error}")
    visible = params["environment"].get("CUDA_VISIBLE_DEVICES")
    deployment = Deployment(model, None if visible is None else str(visible), params["hosts"])
    inspect = inspect_gpus if params["stage"] == "gpu" else inspect_host
    findings = chain(
        [("variables", params["variable_problems"])], inspect(host, deployment, params)
    )
    if problems := report(findings, params["ignore"]):
        module.fail_json(msg=problems)
    gpus = deployment.gpus(host) if params["device"] == "gpu" else []
    address = params["group_address"]
    module.exit_json(
        changed=False,
        build_jobs=build_jobs(host, host.available_memory_bytes),
        service_build_jobs=build_jobs(host, host.memory_bytes // (2 * deployment.workers)),
        gpu_bytes=min((gpu.memory_bytes for gpu in gpus), default=0),
        group_interface=interfaces(host).get(address, "") if address else "",
    )


if __name__ == "__main__":
    main()
