"""What NVIDIA publishes for each system, and which driver builds on which kernel."""

from __future__ import annotations

import re
from typing import NamedTuple

MINIMUM_BRANCH = 580  # CUDA 13, which vLLM's PyTorch is built for
UNVERSIONED_NAMES_BRANCH = 590  # from here on, Ubuntu's package names drop the branch
OWN_FABRIC_VERSIONS_BRANCH = 620  # from here on, Fabric Manager's package has only the branch


class Repository(NamedTuple):
    folder: str
    long_term_branches: tuple[str, ...]  # those known to be in it, the longest supported first


REPOSITORIES = {
    "ubuntu 22.04": Repository("ubuntu2204", ("580",)),
    "ubuntu 24.04": Repository("ubuntu2404", ("620", "580")),
    "ubuntu 26.04": Repository("ubuntu2604", ("620",)),
    "debian 12": Repository("debian12", ("580",)),
    "debian 13": Repository("debian13", ("620",)),
}


class BuildFailure(NamedTuple):
    from_kernel: str
    from_driver: str
    before_driver: str


# https://github.com/NVIDIA/open-gpu-kernel-modules/issues/1021
BUILD_FAILURES = (BuildFailure("6.19", "580", "580.126.18"), BuildFailure("6.19", "590", "595"))


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version.split("-")[0])))


def branch(version: str) -> int:
    return numbers(version)[0]


def builds_on(driver: str, kernel: str) -> bool:
    """A branch, or any other part of a version, stands for its newest release."""
    newest = (*numbers(driver), 999, 999)[:3]
    return not any(
        numbers(kernel) >= numbers(failure.from_kernel)
        and numbers(failure.from_driver) <= newest < numbers(failure.before_driver)
        for failure in BUILD_FAILURES
    )


def default_driver(system: str, kernel: str) -> str:
    """The first long-term branch that builds. On an unknown system, one to advise."""
    branches = REPOSITORIES.get(system, REPOSITORIES["ubuntu 24.04"]).long_term_branches
    return next((each for each in branches if builds_on(each, kernel)), branches[0])


def driver_packages(system: str, version: str, kernel_module: bool) -> list[str]:
    """NVIDIA's compute-only packages: no X server, and the open modules.

    NVIDIA's libnvidia-compute holds nvidia-smi, and nvidia-utils can conflict with it.
    """
    if system.startswith("debian"):
        user_space, module = ["nvidia-driver-cuda"], "nvidia-kernel-open-dkms"
    elif branch(version) >= UNVERSIONED_NAMES_BRANCH:
        user_space, module = ["libnvidia-compute"], "nvidia-dkms-open"
    else:
        user_space = [f"libnvidia-compute-{branch(version)}"]
        module = f"nvidia-dkms-{branch(version)}-open"
    return user_space + ([module, "nvidia-persistenced"] if kernel_module else [])


def fabric_packages(version: str) -> dict[str, str]:
    """Each with the version that goes with this driver."""
    if branch(version) < OWN_FABRIC_VERSIONS_BRANCH:
        return {"nvidia-fabricmanager": version}
    return {"nvidia-fabricmanager": str(branch(version)), "libnvidia-fmdrv1": version}


def smi_package(installed: dict[str, str]) -> str | None:
    """The package with nvidia-smi that belongs to a driver's installed libraries."""
    for name, version in installed.items():
        if ubuntus := re.fullmatch(r"libnvidia-compute(-\d+(-server)?)", name):
            # NVIDIA's own build of that name has no `0ubuntu` in its version.
            if "-0ubuntu" in version:
                return f"nvidia-utils{ubuntus[1]}={version}"
        elif name == "libcuda1":
            return f"nvidia-driver-cuda={version}"
    return None
