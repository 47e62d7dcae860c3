#!/usr/bin/python
"""Install packages from NVIDIA's repository."""

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_packages
short_description: Install packages from NVIDIA's repository
description:
  - Adds the repository and its signing key first. Versions may go down as well as up.
author: The glmserve project (!UNKNOWN)
options:
  transactions:
    description: Lists of packages, each installed by a call of its own to apt.
    type: list
    elements: list
    required: true
  secrets:
    description:
      - C(nvidia_driver_repository) and C(glmserve_download_environment).
      - From the P(glmserve.deploy.secrets#lookup) lookup.
    type: str
    default: "{}"
"""

EXAMPLES = r"""
- name: Install a toolkit
  glmserve.deploy.nvidia_packages:
    transactions: [[cuda-toolkit-13-1]]
    secrets: "{{ lookup('glmserve.deploy.secrets', 'nvidia_driver_repository') }}"
"""

RETURN = r"""
# Only the usual values.
"""

from typing import Any

from ..module_utils.common import apt
from ..module_utils.common.host import Host
from ..module_utils.common.module import SECRETS, run_module
from ..module_utils.nvidia.driver import REPOSITORIES
from ..module_utils.nvidia.repository import add_repository


def install(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if not check_mode:
        add_repository(options["secrets"]["nvidia_driver_repository"], REPOSITORIES[Host().system])
        for packages in filter(None, options["transactions"]):
            apt.install("--allow-downgrades", *packages)
    return {"changed": True}


def main() -> None:
    transactions = {"type": "list", "elements": "list", "required": True}
    run_module(install, {"transactions": transactions, "secrets": SECRETS})


if __name__ == "__main__":
    main()
