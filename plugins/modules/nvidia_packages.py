#!/usr/bin/python
"""Install packages from NVIDIA's repository."""

from __future__ import annotations

DOCUMENTATION = r"""
module: nvidia_packages
short_description: Install packages from NVIDIA's repository
description:
  - Adds the repository and its signing key first. Versions may go down as well as up.
  - If DKMS cannot build the kernel module, the message quotes its log, and its package is removed.
author: The glmserve project (!UNKNOWN)
options:
  transactions:
    description: Lists of packages, each installed by a call of its own to apt.
    type: list
    elements: list
    required: true
  add_repository:
    description: If false, the packages come from the sources that the host has.
    type: bool
    default: true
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
    transactions: [[cuda-toolkit-13-3]]
    secrets: "{{ lookup('glmserve.deploy.secrets', 'nvidia_driver_repository') }}"
"""

RETURN = r"""
build_failed:
  description: Whether it was the kernel module's build that failed.
  type: bool
  returned: when it was
"""

import time
from typing import Any

from ..module_utils.common import apt
from ..module_utils.common.host import Host
from ..module_utils.common.module import SECRETS, run_module
from ..module_utils.common.refusal import Refusal
from ..module_utils.nvidia import dkms
from ..module_utils.nvidia.catalogue import REPOSITORIES
from ..module_utils.nvidia.repository import add_repository


def install(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if check_mode:
        return {"changed": True}
    began = time.time()
    dkms.remove_unbuilt_modules()
    if options["add_repository"]:
        folder = REPOSITORIES[Host().system].folder
        add_repository(options["secrets"]["nvidia_driver_repository"], folder)
    else:
        apt.update()
    try:
        for packages in filter(None, options["transactions"]):
            apt.install("--allow-downgrades", *packages)
    except Refusal:
        if not (log := dkms.failed_build(began)):
            raise
        dkms.remove_unbuilt_modules()
        return {"changed": True, "failed": True, "msg": log, "build_failed": True}
    return {"changed": True}


def main() -> None:
    transactions = {"type": "list", "elements": "list", "required": True}
    switch = {"type": "bool", "default": True}
    run_module(
        install, {"transactions": transactions, "add_repository": switch, "secrets": SECRETS}
    )


if __name__ == "__main__":
    main()
