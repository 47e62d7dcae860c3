#!/usr/bin/python
"""Download, verify and merge a model into the host's store."""

from __future__ import annotations

DOCUMENTATION = r"""
module: stored_model
short_description: Download, verify and merge a model into the host's store
description:
  - Takes a Hub repository or a folder on the host, checks the loader's plan on the headers, then
    fetches the weights, checks their SHA-256 and merges GGUF shards.
  - The work is done by a job on the host, so a lost connection does not stop it, and the next run
    joins or resumes it. The task shows its progress.
  - A run that finds every size and modification time unchanged reads no weights and needs no Hub.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.spec, glmserve.deploy.options.follow]
options:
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
  gpu_bytes:
    description: Each GPU's memory. With it, a model or context that cannot fit is refused.
    type: int
  secrets:
    description:
      - C(model_store_endpoint), C(model_store_token) and C(glmserve_download_environment).
      - From the P(glmserve.deploy.secrets#lookup) lookup.
    type: str
    default: "{}"
"""

EXAMPLES = r"""
- name: Store the model
  glmserve.deploy.stored_model:
    spec: "{{ glmserve_spec }}"
    python: "{{ python_env_path }}/bin/python"
"""

RETURN = r"""
model:
  description:
    - Its C(id), C(path), C(format), C(architecture), C(has_mtp) and C(bytes).
    - In check mode it is empty if the model has never been stored.
  type: dict
  returned: success
"""

from functools import partial
from typing import Any

from ..module_utils.common.jobs import Job, Progress, unfinished
from ..module_utils.common.module import FOLLOW, SECRETS, SPEC, run_module
from ..module_utils.common.records import Record, read_or_forget, short_hash
from ..module_utils.common.refusal import Refusal
from ..module_utils.spec import Spec
from ..module_utils.store.build import build
from ..module_utils.store.hub import Hub
from ..module_utils.store.request import STATE, Request


def fill(request: Request, hub: Hub, progress: Progress) -> Record:
    try:
        record = build(request, hub, progress.report)
    except OSError as error:
        raise Refusal(f"Storing the model stopped: {error}. The next run resumes.") from error
    return {"outcome": "stored", "changed": record["changed"], "model": request.described(record)}


def start_or_join(job: Job, request: Request, secrets: Record) -> str:
    """A job for another request gives way."""
    hub = Hub(secrets.get("model_store_endpoint"), secrets.get("model_store_token"))
    key = short_hash([repr(request), hub.endpoint])
    request.root.mkdir(parents=True, exist_ok=True)
    job.folder.mkdir(0o700, exist_ok=True)
    while not job.start(key, partial(fill, request, hub), progress="Starting"):
        if (running := job.last()).get("key") == key and not running["outcome"]:
            break
        job.stop()
    return key


def store(options: dict[str, Any], check_mode: bool) -> Record:
    spec = Spec.from_record(options["spec"])
    host = (options[name] for name in ("gpu_bytes", "plugin_path", "group"))
    request = Request(spec.model, spec.layout.ranks, spec.service.flags, *host)
    job = Job("download", request.root / STATE)
    if not (follow := options["follow"]):
        if record := request.current():
            request.check(record["plan"])
            return {"changed": False, "model": request.described(record)}
        if check_mode:
            return {"changed": True, "model": read_or_forget(request.record_path).get("model", {})}
        follow = {"key": start_or_join(job, request, options["secrets"]), "phase": None}
    record = job.follow(**follow)
    if not record["outcome"]:
        return unfinished(record)
    if record["outcome"] != "stored":
        resumes = " The next run resumes." if record["outcome"] == "interrupted" else ""
        raise Refusal(record["message"] + resumes)
    return {name: record[name] for name in ("changed", "model")}


def main() -> None:
    options = {
        "spec": SPEC,
        "group": {"type": "str"},
        "python": {"type": "path", "required": True},
        "plugin_path": {"type": "path"},
        "gpu_bytes": {"type": "int"},
        "secrets": SECRETS,
        "follow": FOLLOW,
    }
    run_module(store, options)


if __name__ == "__main__":
    main()
