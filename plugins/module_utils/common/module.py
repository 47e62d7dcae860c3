"""What the deployment's modules have in common."""

import os
from collections.abc import Callable
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .refusal import Refusal


def run_module(
    action: Callable[[dict[str, Any], bool], dict[str, Any]], options: dict[str, Any], **rules: Any
) -> None:
    """Call `action(parameters, check_mode)`, and report its result or its failure."""
    module = AnsibleModule(options, supports_check_mode=True, **rules)
    os.umask(0o022)  # the service's user must read what root installs
    try:
        module.exit_json(**action(module.params, module.check_mode))
    except (Refusal, OSError) as refusal:
        module.fail_json(msg=str(refusal))
