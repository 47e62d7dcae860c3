#!/usr/bin/python
"""Measure the links between a host's GPUs, or recall what was found."""

from __future__ import annotations

DOCUMENTATION = r"""
module: link_tuning
short_description: Measure the links between a host's GPUs, or recall what was found
description:
  - Measures if no stored result holds and the service is down. With C(link_tuning_mode=always) it
    stops the service to measure. The work is done by a job on the host.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.spec, glmserve.deploy.options.follow]
options:
  python_env:
    description: The serving environment's folder.
    type: path
    required: true
  model:
    description: The stored model's folder.
    type: path
    required: true
  environment:
    description: The service's own variables, from the C(service_environment) filter.
    type: dict
    required: true
  secrets:
    description: C(vllm_service_environment), from the P(glmserve.deploy.secrets#lookup) lookup.
    type: str
    default: "{}"
"""

EXAMPLES = r"""
- name: Find the fastest settings
  glmserve.deploy.link_tuning:
    spec: "{{ glmserve_spec }}"
    python_env: "{{ python_env_path }}"
    model: "{{ model_store_model.path }}"
    environment: >-
      {{ glmserve_spec | glmserve.deploy.service_environment(python_env=python_env_path) }}
"""

RETURN = r"""
settings:
  description: The variables that the release gets.
  type: dict
  returned: success
"""

from functools import partial
from pathlib import Path
from typing import Any

from ..module_utils.agent import deployments, service
from ..module_utils.agent.link_tuning import measure_links
from ..module_utils.common.host import Host
from ..module_utils.common.jobs import unfinished
from ..module_utils.common.module import FOLLOW, SECRETS, SPEC, run_module
from ..module_utils.common.refusal import Refusal
from ..module_utils.links.tuning import Tuning, stored_table
from ..module_utils.spec import Spec

UNMEASURED = (
    "The links have not been measured with this hardware and these versions. playbooks/tune.yml "
    "does that, and may make the service faster."
)


def advance(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    spec = Spec.from_record(options["spec"])
    folders = Path(options["python_env"]), Path(options["model"])
    users = options["secrets"].get("vllm_service_environment", {})
    tuning = Tuning(Host(), spec, *folders, options["environment"], users)
    if not (follow := options["follow"]):
        is_due = spec.link_tuning.mode == "always" or not (tuning.is_current or service.is_up())
        if check_mode or not is_due:
            hint = None if is_due or tuning.is_current else UNMEASURED
            return {"changed": is_due, "settings": tuning.environment, "progress": hint}
        work = partial(measure_links, tuning)
        follow = {"key": deployments.launch(service.loaded(), work), "phase": None}
    record = deployments.JOB.follow(**follow)
    if not record["outcome"]:
        return unfinished(record)
    if record["outcome"] not in deployments.SUCCESSES:
        raise Refusal(record["message"])
    shown = "\n".join([record["message"], *stored_table()])
    return {"changed": True, "settings": tuning.environment, "progress": shown}


def main() -> None:
    folder = {"type": "path", "required": True}
    options = {
        "spec": SPEC,
        "python_env": folder,
        "model": folder,
        "environment": {"type": "dict", "required": True},
        "secrets": SECRETS,
        "follow": FOLLOW,
    }
    run_module(advance, options)


if __name__ == "__main__":
    main()
