"""Decides which CUDA toolkits to install, and which one the service gets."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..common.host import Host
from .driver import REPOSITORIES

DEFAULT_VERSIONS = ["13.1"]
PYTORCH_CUDA_MAJOR = 13  # a test holds this to the lock


@dataclass
class ToolkitPlan:
    home: str = ""
    packages: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def plan_toolkits(host: Host, versions: list[str]) -> ToolkitPlan:
    plan = ToolkitPlan()
    for version in versions:
        parts = re.fullmatch(r"(\d\d)[.-](\d+)(?:\.\d+)?", str(version).strip())
        if not parts:
            plan.problems.append(
                f'cuda_toolkit_versions has {version!r}. Give major and minor, such as "13.1".'
            )
            return plan
        major, minor = parts.groups()
        home, package = f"/usr/local/cuda-{major}.{minor}", f"cuda-toolkit-{major}-{minor}"
        if not host.path(f"{home}/bin/nvcc").exists():
            plan.packages.append(package)
        if not plan.home and int(major) == PYTORCH_CUDA_MAJOR:
            plan.home = home
    if not plan.home:
        plan.problems.append(
            f"cuda_toolkit_versions has no CUDA {PYTORCH_CUDA_MAJOR}, and kernels built with "
            f'another major version do not load into vLLM\'s PyTorch. Add "{DEFAULT_VERSIONS[0]}".'
        )
    if plan.packages and host.system not in REPOSITORIES:
        plan.problems.append(
            f"glmserve cannot install {', '.join(plan.packages)} on {host.system}. Install it "
            "under /usr/local yourself, or list the toolkits you have in cuda_toolkit_versions."
        )
    return plan
