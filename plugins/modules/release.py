"""Write a release beside the running one."""

DOCUMENTATION = """
module: release
short_description: Write an immutable release, and install the agent that deploys it
description:
  - The service is not touched. M(glmserve.deploy.cut_over) puts the release to work.
author: glmserve
options:
  manifest:
    description: The environment, plugin, model, gate, GPUs, start budget and group.
    type: dict
    required: true
  serve_yaml: {description: The text for C(vllm serve --config)., type: str, required: true}
  environment: {description: The service's variables as JSON., type: str, required: true}
  unit: {description: The text of vllm.service., type: str, required: true}
  agent_units: {description: The texts of the agent's units by name., type: dict, required: true}
  settings:
    description: Time-outs and pruning, which can change without a new release.
    type: dict
    required: true
"""

RETURN = """
id: {description: The release's id., type: str, returned: always}
serving: {description: Whether it is already proved and serving., type: bool, returned: always}
"""

import json
from typing import Any

from ..module_utils.agent import deployments, install, service
from ..module_utils.agent.release import compose
from ..module_utils.common import paths
from ..module_utils.common.module import run_module
from ..module_utils.common.system import file_diffs, step_diff


def ensure(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    deployments.refuse_if_running()
    release, files = compose(
        options["manifest"],
        options["serve_yaml"],
        json.loads(options["environment"]),
        options["unit"],
    )
    diffs = install.install(options["agent_units"], options["settings"], check_mode)
    is_new = not release.path.exists()
    changed = is_new or bool(diffs)
    if is_new and not check_mode:
        release.write(files)
    for diff in file_diffs({paths.CURRENT / name: text for name, text in files.items()}):
        is_secret = diff["after_header"].endswith("environment")
        diffs.append(step_diff("change the environment") if is_secret else diff)
    return {
        "changed": changed,
        "diff": diffs,
        "id": release.id,
        "serving": service.is_serving(release),
    }


if __name__ == "__main__":
    run_module(
        ensure,
        {
            "manifest": {"type": "dict", "required": True},
            "serve_yaml": {"required": True},
            # As one string, or Ansible would mask every "1" in the result.
            "environment": {"required": True, "no_log": True},
            "unit": {"required": True},
            "agent_units": {"type": "dict", "required": True},
            "settings": {"type": "dict", "required": True},
        },
    )
