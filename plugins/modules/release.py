#!/usr/bin/python
"""Write or repair a release, and install the agent that deploys it."""

from __future__ import annotations

DOCUMENTATION = r"""
module: release
short_description: Write or repair a release, and install the agent that deploys it
description:
  - The service is not touched. M(glmserve.deploy.cut_over) puts the release to work.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.spec]
options:
  parts:
    description:
      - The manifest, flags and environment, from the C(release_parts) filter.
      - In check mode there are none if the model is not stored yet.
    type: dict
  unit:
    description: The text of vllm.service.
    type: str
    required: true
  agent_units:
    description: The texts of the agent's units by name.
    type: dict
    required: true
  secrets:
    description:
      - C(vllm_service_environment).
      - From the P(glmserve.deploy.secrets#lookup) lookup.
    type: str
    default: "{}"
"""

EXAMPLES = r"""
- name: Write the release
  glmserve.deploy.release:
    spec: "{{ glmserve_spec }}"
    parts: "{{ parts }}"
    unit: "{{ lookup('ansible.builtin.template', 'vllm.service.j2') }}"
    agent_units: {}
"""

RETURN = r"""
id:
  description: The release's id, or null without O(parts).
  type: str
  returned: success
settled:
  description: Whether it is serving and the last deployment succeeded, so that no cut-over is due.
  type: bool
  returned: success
stale:
  description: Whether it is running on files that have changed since it started.
  type: bool
  returned: success
"""

from typing import Any

from ..module_utils.agent import deployments, install, proof, service
from ..module_utils.agent.release import compose
from ..module_utils.common import paths
from ..module_utils.common.files import file_diffs, step_diff
from ..module_utils.common.module import SECRETS, SPEC, run_module
from ..module_utils.spec import Spec

AGENT_PLACEHOLDER = "@AGENT@"
# They are no part of a release, and so change without a reload of the model.
AGENT_SETTINGS = ("drain_timeout", "gate_timeout", "stall_timeout", "spare_releases")


def ensure(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    deployments.refuse_if_running()
    spec, parts = Spec.from_record(options["spec"]), options["parts"]
    settings = {name: getattr(spec.service, name) for name in AGENT_SETTINGS}
    agent, diffs = install.install(options["agent_units"], settings, check_mode)
    unit = options["unit"].replace(AGENT_PLACEHOLDER, str(agent))
    if not parts:
        diffs += [*file_diffs({paths.PROVED_UNIT: unit}), step_diff("write a release of the model")]
        return {"changed": True, "diff": diffs, "id": None, "settled": False, "stale": False}

    environment = parts["environment"] | options["secrets"].get("vllm_service_environment", {})
    manifest = parts["manifest"] | {"agent": str(agent)}
    release, files = compose(manifest, parts["serve_yaml"], environment, unit)
    needs_writing = release.differs_from(files)
    changed = needs_writing or bool(diffs)
    for diff in file_diffs({paths.CURRENT / name: text for name, text in files.items()}):
        is_secret = diff["after_header"].endswith("environment")
        diffs.append(step_diff("change the environment") if is_secret else diff)
    if needs_writing and not check_mode:
        release.write(files)
    succeeded = deployments.JOB.last().get("outcome", "deployed") in deployments.SUCCESSES
    return {
        "changed": changed,
        "diff": diffs,
        "id": release.id,
        "settled": succeeded and service.is_serving(release),
        "stale": service.running() == release and not proof.runs_on_present_files(release),
    }


def main() -> None:
    options = {
        "spec": SPEC,
        "parts": {"type": "dict"},
        "unit": {"type": "str", "required": True},
        "agent_units": {"type": "dict", "required": True},
        "secrets": SECRETS,
    }
    run_module(ensure, options)


if __name__ == "__main__":
    main()
