"""Decides which CUDA toolkits to install, and which one the service gets."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..common.host import Host
from .catalogue import REPOSITORIES

PYTORCH_CUDA_MAJOR = 13  # a test holds this to the lock


@dataclass
class ToolkitPlan:
    home: str = ""
    packages: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _parts(version: str) -> tuple[str, str] | None:
    found = re.fullmatch(r"(\d\d)[.-](\d+)(?:\.\d+)?", str(version).strip())
    return (found[1], found[2]) if found else None


def toolkit_problems(versions: list[str]) -> list[str]:
    if unreadable := [version for version in versions if not _parts(version)]:
        return [
            f'cuda_toolkit_versions has {unreadable[0]!r}. Give major and minor, such as "13.3".'
        ]
    if all(int(major) != PYTORCH_CUDA_MAJOR for major, _ in filter(None, map(_parts, versions))):
        return [
            f"cuda_toolkit_versions has no CUDA {PYTORCH_CUDA_MAJOR}, and kernels built with "
            'another major version do not load into vLLM\'s PyTorch. Add "13.3".'
        ]
    return []


def plan_toolkits(host: Host, versions: list[str]) -> ToolkitPlan:
    plan = ToolkitPlan(problems=toolkit_problems(versions))
    for major, minor in filter(None, map(_parts, versions)):
        home, package = f"/usr/local/cuda-{major}.{minor}", f"cuda-toolkit-{major}-{minor}"
        if not host.path(f"{home}/bin/nvcc").exists():
            plan.packages.append(package)
        if not plan.home and int(major) == PYTORCH_CUDA_MAJOR:
            plan.home = home
    if plan.packages and host.system not in REPOSITORIES:
        plan.problems.append(
            f"glmserve cannot install {', '.join(plan.packages)} on {host.system}. Install it "
            "under /usr/local yourself, or list the toolkits you have in cuda_toolkit_versions."
        )
    return plan
