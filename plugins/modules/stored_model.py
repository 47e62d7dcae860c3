"""Bring a model into the host's store."""

from __future__ import annotations

DOCUMENTATION = r"""
module: stored_model
short_description: Download, verify and merge a model into the host's store
description:
  - Takes a Hub repository or a folder on the host, checks the loader's plan on the headers, then
    fetches the weights, checks their SHA-256 and merges GGUF shards.
  - The work runs in a detached process, so a lost connection does not stop it, and the next run
    joins or resumes it. The task shows its progress.
  - A run that finds every size and modification time unchanged reads no weights and needs no Hub.
author: glmserve
options:
  profile:
    description: A model profile, as the P(glmserve.deploy.model_profile#lookup) lookup returns it.
    type: dict
    required: true
  flags:
    description: C(vllm serve) flags that override the profile's.
    type: dict
    default: {}
  root:
    description: The store. Each model gets a folder in it.
    type: path
    required: true
  group:
    description: The group that may read the model's folder. Others may not.
    type: str
  python:
    description: The serving environment's interpreter, which has huggingface_hub.
    type: path
    required: true
  plugin_path:
    description: The folder that holds the C(sparse_backend) package, unless O(python) has it.
    type: path
  merge:
    description: Merge GGUF shards into one file.
    type: bool
    default: true
  gpu_bytes:
    description: Each GPU's memory. With it, a model or context that cannot fit is refused.
    type: int
  endpoint:
    description: A mirror of the Hub.
    type: str
  token:
    description: A Hub access token.
    type: str
  follow:
    description: Only wait for work that has been started. The task sets this as it polls.
    type: bool
    default: false
attributes:
  check_mode:
    description: Says whether there is work to do, without asking the Hub.
    support: full
"""

EXAMPLES = r"""
- name: Store GLM-5
  glmserve.deploy.stored_model:
    profile: "{{ lookup('glmserve.deploy.model_profile', 'glm-5-q4') }}"
    root: /var/lib/glmserve/models
    python: "{{ python_env_path }}/bin/python"
"""

RETURN = r"""
model:
  description: Its C(id), C(path), C(format), C(architecture), C(has_mtp) and C(bytes).
  type: dict
  returned: success
"""

import os

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.common.jobs import Job
from ..module_utils.common.records import Record, read_record, short_hash
from ..module_utils.common.refusal import Refusal
from ..module_utils.store.build import build
from ..module_utils.store.fit import check_fit
from ..module_utils.store.hub import Hub
from ..module_utils.store.request import STATE, Request

WAIT_SECONDS = 15


def store(params: Record, check_mode: bool) -> Record:
    request = Request.from_profile(
        *(params[name] for name in ("root", "profile", "flags", "merge")),
        gpu_bytes=params["gpu_bytes"],
        plugin_path=params["plugin_path"],
        group=params["group"],
    )
    job = Job(request.root / STATE, short_hash([repr(request), params["endpoint"]]))
    if not params["follow"]:
        if record := request.current():
            check_fit(record["plan"], request.serve, request.gpu_bytes)
            return {"changed": False, "model": record["model"]}
        if check_mode:
            unknown = {"id": request.name, "path": str(request.root / request.name), "bytes": 0}
            unknown.update(format="gguf", architecture="", has_mtp=False)
            known = read_record(request.record_path).get("model")
            return {"changed": True, "model": known or unknown}
        os.umask(0o022)
        (request.root / STATE).mkdir(0o700, parents=True, exist_ok=True)
        job.start(lambda report: build(request, Hub(params["endpoint"], params["token"]), report))
    status = job.wait(WAIT_SECONDS)
    if "result" in status:
        return {name: status["result"][name] for name in ("changed", "model")}
    return {"progress": status["progress"]}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "profile": {"type": "dict", "required": True},
            "flags": {"type": "dict", "default": {}},
            "root": {"type": "path", "required": True},
            "group": {"type": "str"},
            "python": {"type": "path", "required": True},
            "plugin_path": {"type": "path"},
            "merge": {"type": "bool", "default": True},
            "gpu_bytes": {"type": "int"},
            "endpoint": {"type": "str"},
            "token": {"type": "str", "no_log": True},
            "follow": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    try:
        module.exit_json(**store(module.params, module.check_mode))
    except Refusal as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
