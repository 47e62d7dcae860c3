"""Decides what, if anything, a host's NVIDIA driver needs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..common.host import NOT_FOUND, SERVICE, Host
from . import catalogue
from .catalogue import MINIMUM_BRANCH, REPOSITORIES, branch

NO_SMI = "nvidia-smi is not installed"
NVLINK_PACKAGES = ("nvlsm", "infiniband-diags")
SIGNING_CERTIFICATES = {
    "ubuntu": "/var/lib/shim-signed/mok/MOK.der",
    "debian": "/var/lib/dkms/mok.pub",
}

UPGRADE_GUARDS = {
    "/etc/apt/apt.conf.d/51glmserve-nvidia": (
        "// glmserve: new libraries under the loaded module break CUDA until the next reboot.\n"
        'Unattended-Upgrade::Package-Blacklist { ".*nvidia"; "libcuda"; "libnv(cuvid|optix|sdm)";'
        ' "cuda-"; "nvlsm"; };\n'
    ),
    "/etc/needrestart/conf.d/glmserve.conf": (
        "# glmserve: restarting any of these takes the model down for minutes.\n"
        "$nrconf{override_rc}{qr(^(vllm|nvidia-persistenced|nvidia-fabricmanager)\\b)} = 0;\n"
    ),
}
NO_NOUVEAU = {
    "/etc/modprobe.d/glmserve-nouveau.conf": (
        "# glmserve: these would take the GPUs before NVIDIA's driver.\n"
        "blacklist nouveau\nblacklist nova_core\n"
    )
}
PERSISTENCE = {
    "/etc/systemd/system/nvidia-persistenced.service.d/glmserve.conf": (
        "# glmserve: some packages start the daemon with persistence mode off, and not at boot.\n"
        "[Service]\nExecStartPost=-+/usr/bin/nvidia-smi -pm 1\n"
        "[Install]\nWantedBy=multi-user.target\n"
    )
}
MODULES_AT_BOOT = "/etc/modules-load.d/glmserve.conf"  # also marks the driver as glmserve's own


@dataclass
class DriverPlan:
    version: str | None = None  # what is to be installed; None leaves the driver alone
    pin: str | None = None
    headers: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    utilities: list[str] = field(default_factory=list)  # from where the host's driver came
    files: dict[str, str] = field(default_factory=dict)
    rivals: list[str] = field(default_factory=list)  # modules to unload
    modules: list[str] = field(default_factory=list)
    services: list[str] = field(default_factory=list)
    reboot_reason: str | None = None
    problems: list[str] = field(default_factory=list)


def is_version(found: str | None, wanted: str) -> bool:
    """`wanted` is a whole version, or a branch."""
    return found is not None and f"{found.split('-')[0]}.".startswith(f"{wanted}.")


def needs_open_module(host: Host) -> bool:
    closed = host.loaded_version and not host.module_is_open
    return bool(closed) and any(gpu.blackwell for gpu in host.pci_gpus)


def driver_fault(host: Host) -> str | None:
    """Why the present driver will not do, if it will not."""
    loaded = host.loaded_version
    if not loaded:
        return "no NVIDIA kernel module is loaded"
    if branch(loaded) < MINIMUM_BRANCH:
        return f"driver {loaded} is loaded, and CUDA 13 needs {MINIMUM_BRANCH} or newer"
    if needs_open_module(host):
        return "the proprietary kernel module is loaded, and Blackwell needs the open one"
    if host.library_version != loaded:
        return f"the loaded module is {loaded}, but libcuda is {host.library_version or 'missing'}"
    if not host.is_container and host.disk_version not in (None, loaded):
        return f"the loaded module is {loaded}, but the next boot would load {host.disk_version}"
    if host.smi[0] == NOT_FOUND:
        return NO_SMI
    if not host.gpus:
        return f"nvidia-smi finds no GPU ({host.smi[1].strip()})"
    return None


def header_packages(host: Host) -> list[str]:
    """Headers for this kernel, and for later ones, or the next kernel would boot with no driver."""
    prefix = "proxmox-headers" if host.kernel.endswith("-pve") else "linux-headers"
    flavours = [
        name.replace("linux-image", "linux-headers")
        for name in host.packages
        if re.fullmatch(r"linux-image-(?!unsigned|extra)[a-z][\w.-]*", name)
    ]
    has_headers = host.path(f"/lib/modules/{host.kernel}/build/Makefile").exists()
    # Ubuntu 22.04's newer kernels were built with a newer compiler than its default.
    compiler = [host.kernel_compiler] if host.kernel_compiler else []
    return ([] if has_headers else [f"{prefix}-{host.kernel}"]) + flavours + compiler


def version_problems(wanted: str) -> list[str]:
    if not wanted or (
        re.fullmatch(r"\d{3}(\.\d+){0,2}", wanted) and branch(wanted) >= MINIMUM_BRANCH
    ):
        return []
    return [
        f"nvidia_driver_version is {wanted!r}. Give a version in quotes, such as "
        f'"620.70.06", or a branch, {MINIMUM_BRANCH} or newer.'
    ]


def plan_driver(host: Host, wanted: str, install: bool, may_reboot: bool) -> DriverPlan:
    """`wanted` is empty unless the user chose a version. The plan lists only what is left to do."""
    plan, fault = DriverPlan(problems=version_problems(wanted)), driver_fault(host)
    if plan.problems:
        return plan
    if not install:
        if fault:
            plan.problems.append(
                f"nvidia_driver_install is false, but {fault}. Repair the driver, or let glmserve "
                "install it."
            )
        return plan
    if host.system in REPOSITORIES:
        plan.files.update(UPGRADE_GUARDS)
    # As `ubuntu-drivers install --gpgpu` leaves a machine.
    lacks_only_smi = fault == NO_SMI and not host.is_container
    if lacks_only_smi and (not wanted or is_version(host.loaded_version, wanted)):
        _plan_utilities(plan, host)
    elif host.is_container:
        _plan_guest(plan, host, fault)
    elif (
        fault
        or (wanted and not is_version(host.loaded_version, wanted))
        or host.path(MODULES_AT_BOOT).exists()
    ):
        _plan_machine(plan, host, wanted, fault)
    plan.files = {
        path: text for path, text in plan.files.items() if host.read(path) != text.strip()
    }
    if plan.packages:
        plan.problems += _obstacles(host, plan, fault, may_reboot)
    return plan


def _plan_utilities(plan: DriverPlan, host: Host) -> None:
    if package := catalogue.smi_package(host.packages):
        plan.utilities = [package]
    else:
        plan.problems.append(
            f"Driver {host.loaded_version} works, but nvidia-smi is not installed, and no package "
            "is known to hold it for this driver. Install it from where the driver came."
        )


def _plan_guest(plan: DriverPlan, host: Host, fault: str | None) -> None:
    loaded = host.loaded_version
    if not fault:
        return
    if not loaded or branch(loaded) < MINIMUM_BRANCH or needs_open_module(host):
        plan.problems.append(
            f"This is a container, and on the machine that runs it {fault}. Install open driver "
            f"{MINIMUM_BRANCH} or newer there, and pass /dev/nvidia* in. To serve on the CPU "
            "instead, set glmserve_device: cpu."
        )
    elif host.library_version != loaded or host.smi[0] == NOT_FOUND:  # else the nodes are at fault
        names = catalogue.driver_packages(host.system, loaded, kernel_module=False)
        _want(plan, host, loaded, dict.fromkeys(names, loaded))


def _plan_machine(plan: DriverPlan, host: Host, wanted: str, fault: str | None) -> None:
    installed, loaded, closed = host.library_version, host.loaded_version, needs_open_module(host)
    if installed and branch(installed) < MINIMUM_BRANCH:
        installed = None
    can_stay = installed and (
        installed == host.disk_version or catalogue.builds_on(installed, host.newest_kernel)
    )
    default = installed if can_stay else None
    version = wanted or default or catalogue.default_driver(host.system, host.newest_kernel)
    if loaded and (closed or not is_version(loaded, version) or installed not in (None, loaded)):
        plan.reboot_reason = fault or f"driver {loaded} is loaded, and {version} is wanted"
    elif host.rival_holds_a_gpu:
        plan.reboot_reason = "nouveau holds the GPUs"
        plan.files.update(NO_NOUVEAU)
    elif not loaded and host.rival_modules:
        plan.rivals = host.rival_modules
        plan.files.update(NO_NOUVEAU)
    modules = ["nvidia", "nvidia_uvm"]
    sound = is_version(installed, version) and installed == host.disk_version and not closed
    if not sound or host.path(MODULES_AT_BOOT).exists():
        modules += ["ib_umad"] if host.has_nvlink_bridges else []
        plan.files.update({**NO_NOUVEAU, **PERSISTENCE, MODULES_AT_BOOT: "\n".join([*modules, ""])})
        _plan_packages(plan, host, version)
    plan.modules = [name for name in modules if not host.path(f"/sys/module/{name}").exists()]


def _plan_packages(plan: DriverPlan, host: Host, version: str) -> None:
    names = catalogue.driver_packages(host.system, version, kernel_module=True)
    fabric = catalogue.fabric_packages(version) if host.has_nvswitch else {}
    _want(plan, host, version, {**dict.fromkeys(names, version), **fabric})
    if host.has_nvlink_bridges:  # versioned apart from the driver
        plan.packages += [name for name in NVLINK_PACKAGES if name not in host.packages]
    if plan.packages or not host.disk_version:
        plan.headers = [name for name in header_packages(host) if name not in host.packages]
        plan.problems += _build_problems(host, version)
    services = ["nvidia-persistenced", *list(fabric)[:1]]
    plan.services = [name for name in services if host.run("systemctl", "is-active", name)[0]]


def _want(plan: DriverPlan, host: Host, version: str, packages: dict[str, str]) -> None:
    """`packages` have a version or a branch each."""
    plan.version, plan.pin = version, f"nvidia-driver-pinning-{version}"
    if not all(is_version(host.packages.get(name), each) for name, each in packages.items()):
        plan.packages = [
            f"{name}={each}{'-*' if each.count('.') == 2 else '*'}"
            for name, each in packages.items()
        ]


def _build_problems(host: Host, version: str) -> list[str]:
    kernel = host.newest_kernel
    if catalogue.builds_on(version, kernel):
        return []
    return [
        f"Driver {version} does not compile for kernel {kernel}. Set nvidia_driver_version to "
        f'"{catalogue.default_driver(host.system, kernel)}".'
    ]


def _obstacles(host: Host, plan: DriverPlan, fault: str | None, may_reboot: bool) -> list[str]:
    if host.system not in REPOSITORIES:
        return [
            f"glmserve installs drivers on {', '.join(REPOSITORIES)}, and this "
            f"is {host.system}, where {fault or 'another version is loaded'}. Install open driver "
            f"{MINIMUM_BRANCH} or newer yourself."
        ]
    problems = []
    if host.path("/usr/bin/nvidia-uninstall").exists():
        problems.append(
            "A driver from NVIDIA's .run installer is present, and packages would overwrite part "
            "of it. Run nvidia-uninstall first."
        )
    certificate = SIGNING_CERTIFICATES[host.system.split()[0]]
    if not host.is_container and host.secure_boot and not host.is_enrolled(certificate):
        create = (
            "update-secureboot-policy --new-key"
            if host.system.startswith("ubuntu")
            else "dkms generate_mok"
        )
        first = "" if host.path(certificate).exists() else f"install dkms and run `{create}`, "
        problems.append(
            f"Secure Boot is on, and would refuse the module that DKMS builds. Enrol its key: "
            f"{first}run `mokutil --import {certificate}`, reboot, and confirm at the console. "
            "Or turn Secure Boot off."
        )
    if plan.reboot_reason and host.is_serving and not may_reboot:
        problems.append(
            f"Changing to driver {plan.version} needs a reboot, and until then {SERVICE} could not "
            f"restart. Set nvidia_driver_reboot: true, or stop {SERVICE} first."
        )
    return problems
