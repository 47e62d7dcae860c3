"""Work out what a host lacks of NVIDIA's driver or CUDA toolkits."""

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_plan
short_description: Work out what a host lacks of NVIDIA's driver or CUDA toolkits
description: Changes nothing. Fails if something stands in the way, and says what to do about it.
author: glmserve
options:
  driver:
    description: Plan the driver.
    type: dict
    suboptions:
      wanted:
        description: A version or branch. If empty, any working driver that is new enough stays.
        type: str
        default: ""
      install:
        description: Whether a driver may be installed.
        type: bool
        default: true
      may_reboot:
        description: Whether the host may be rebooted.
        type: bool
        default: false
  toolkits:
    description: Plan these CUDA toolkits.
    type: list
    elements: str
attributes:
  check_mode:
    description: The module only reads.
    support: full
"""

EXAMPLES = r"""
- name: See what the driver needs
  glmserve.deploy.nvidia_plan:
    driver: { wanted: "590.48.01" }
"""

RETURN = r"""
plan:
  description:
    - What is left to do. C(packages) for both plans, C(home) for toolkits, and for the driver
      C(version), C(pin), C(headers), C(files), C(modules), C(services) and C(reboot_reason).
  type: dict
  returned: success
repository:
  description: This system's folder in NVIDIA's repository, such as C(ubuntu2404).
  type: str
  returned: success
"""

from dataclasses import asdict

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.common.host import Host
from ..module_utils.nvidia.driver import DRIVER_OPTIONS, REPOSITORIES, plan_driver
from ..module_utils.nvidia.toolkit import plan_toolkits


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "driver": {"type": "dict", "options": DRIVER_OPTIONS},
            "toolkits": {"type": "list", "elements": "str"},
        },
        required_one_of=[("driver", "toolkits")],
        mutually_exclusive=[("driver", "toolkits")],
        supports_check_mode=True,
    )
    host, driver = Host(), module.params["driver"]
    plan = asdict(
        plan_driver(host, **driver) if driver else plan_toolkits(host, module.params["toolkits"])
    )
    if problems := plan.pop("problems"):
        module.fail_json(msg="\n\n".join(problems))
    module.exit_json(changed=False, plan=plan, repository=REPOSITORIES.get(host.system))


if __name__ == "__main__":
    main()
