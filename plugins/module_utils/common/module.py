"""What the deployment's modules have in common."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .refusal import Refusal, explained

SPEC = {"type": "dict", "required": True}
# As one string of JSON, or Ansible would mask every "1" in the result. Never as a task's
# `environment`, which is on the command line that -vvv, sudo's log and `ps` all show.
SECRETS = {"type": "str", "default": "{}", "no_log": True}
FOLLOW = {"type": "dict"}


def run_module(
    action: Callable[[dict[str, Any], bool], dict[str, Any]], options: dict[str, Any], **rules: Any
) -> None:
    """Call `action(parameters, check_mode)`, and report its result or its failure."""
    module = AnsibleModule(options, supports_check_mode=True, **rules)
    parameters = dict(module.params)
    if "secrets" in parameters:
        parameters["secrets"] = json.loads(parameters["secrets"])
        os.environ.update(parameters["secrets"].get("glmserve_download_environment", {}))
    os.umask(0o022)  # the service's user must read what root installs
    try:
        module.exit_json(**action(parameters, module.check_mode))
    except (Refusal, OSError) as error:
        module.fail_json(msg=explained(error))
