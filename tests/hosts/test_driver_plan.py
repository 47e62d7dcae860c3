import re
from pathlib import Path

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common import host
from ansible_collections.glmserve.deploy.plugins.module_utils.nvidia import driver, toolkit

from testbed.machine import Machine
from testbed.specs import spec_for

ROLES = Path(__file__).parents[2] / "roles"


def plan(machine, wanted="", install=True, may_reboot=False):
    return driver.plan_driver(machine, wanted, install, may_reboot)


def names(packages):
    return " ".join(package.split("=")[0] for package in packages)


@pytest.mark.parametrize(
    ("system", "wanted", "user_space", "module"),
    [
        ("ubuntu 22.04", "580", "libnvidia-compute-580", "nvidia-dkms-580-open"),
        (
            "ubuntu 24.04",
            "580.95.05",
            "libnvidia-compute-580",
            "nvidia-dkms-580-open",
        ),
        ("ubuntu 22.04", "590.48.01", "libnvidia-compute", "nvidia-dkms-open"),
        ("ubuntu 24.04", "595", "libnvidia-compute", "nvidia-dkms-open"),
        ("ubuntu 26.04", "620", "libnvidia-compute", "nvidia-dkms-open"),
        ("debian 12", "580", "nvidia-driver-cuda", "nvidia-kernel-open-dkms"),
        ("debian 13", "590.48.01", "nvidia-driver-cuda", "nvidia-kernel-open-dkms"),
    ],
)
def test_each_system_gets_its_open_compute_packages(tmp_path, system, wanted, user_space, module):
    result = plan(Machine.bare(tmp_path / "machine", system), wanted)
    assert names(result.packages) == f"{user_space} {module} nvidia-persistenced"
    assert result.pin == f"nvidia-driver-pinning-{wanted}"
    assert (result.problems, result.reboot_reason) == ([], None)

    loaded = wanted if "." in wanted else f"{wanted}.1.2"
    guest = Machine.bare(tmp_path / "guest", system).with_driver(loaded, installed="610.1.2")
    guest.write("/run/systemd/container", "lxc")
    result = plan(guest)
    assert result.packages == [f"{name}={loaded}-*" for name in user_space.split()]
    assert (result.headers, result.services, result.reboot_reason) == ([], [], None)


def with_kernel(root, kernel, system="ubuntu 24.04"):
    machine = Machine.bare(root, system)
    machine.write("/proc/sys/kernel/osrelease", kernel)
    return machine


@pytest.mark.parametrize("system", driver.REPOSITORIES)
@pytest.mark.parametrize("kernel", ["5.15.0-170-generic", "6.12.57+deb13-amd64", "7.0.0-1016-gcp"])
def test_a_bare_host_gets_a_long_term_branch(tmp_path, system, kernel):
    result = plan(with_kernel(tmp_path, kernel, system))
    assert (result.version, result.problems) == (
        "580" if system in ("ubuntu 22.04", "debian 12") else "620",
        [],
    )


@pytest.mark.parametrize(
    ("wanted", "kernel", "builds"),
    [
        ("590.48.01", "6.17.0-19-generic", True),
        ("590.48.01", "6.19.0-061900-generic", False),
        ("590", "7.0.0-1016-gcp", False),
        ("580.119.02", "7.0.0-14-generic", False),
        ("580.126.18", "7.0.0-14-generic", True),
        ("580", "7.0.0-14-generic", True),
        ("595.71.05", "7.0.0-14-generic", True),
    ],
)
def test_a_version_that_cannot_build_is_refused(tmp_path, wanted, kernel, builds):
    refusal = (
        f'Driver {wanted} does not compile for kernel {kernel}. Set nvidia_driver_version to "620".'
    )
    assert plan(with_kernel(tmp_path / "a", kernel), wanted).problems == [refusal] * (not builds)
    awaits_a_reboot = Machine.bare(tmp_path / "b")
    awaits_a_reboot.write(f"/boot/vmlinuz-{kernel}", "")
    assert plan(awaits_a_reboot, wanted).problems == [refusal] * (not builds)


def test_libraries_whose_module_cannot_build_are_not_tried_again(tmp_path):
    machine = with_kernel(tmp_path, "7.0.0-14-generic").with_files("590.48.01")
    del machine.answers["modinfo -F version nvidia"]
    assert (plan(machine).version, plan(machine).problems) == ("620", [])


def test_the_kernels_own_compiler_is_installed(tmp_path):
    machine = Machine.bare(tmp_path, "ubuntu 22.04")
    built_by = (
        "(buildd@lcy02) (x86_64-linux-gnu-gcc-12 (Ubuntu 12.3.0-1ubuntu1~22.04) 12.3.0, GNU ld"
    )
    machine.write("/proc/version", f"Linux version 6.8.0-90-generic {built_by}")
    assert "gcc-12" in plan(machine).headers


def test_nouveau_needs_a_reboot_only_if_it_holds_a_gpu(tmp_path):
    idle, busy = Machine.bare(tmp_path / "idle"), Machine.bare(tmp_path / "busy")
    for machine in (idle, busy):
        machine.write("/sys/module/nouveau/refcnt", "0")
    busy.path("/sys/bus/pci/devices/0000:02:00.0/driver").symlink_to("../nouveau")
    assert (plan(idle).rivals, plan(idle).reboot_reason) == (["nouveau"], None)
    assert (plan(busy).rivals, plan(busy).reboot_reason) == ([], "nouveau holds the GPUs")


def test_a_driver_without_nvidia_smi_gets_it_and_is_otherwise_left_alone(tmp_path):
    def machine(name, packages):
        made = Machine.bare(tmp_path / name).with_driver("580.126.20", gpus=0)
        made.failures["nvidia-smi"], made.answers["dpkg-query"] = host.NOT_FOUND, packages
        return made

    version = "580.126.20-0ubuntu0.24.04.1"
    gpgpu = machine("gpgpu", f"installed libnvidia-compute-580-server {version}\n")
    assert plan(gpgpu) == driver.DriverPlan(
        utilities=[f"nvidia-utils-580-server={version}"], files=driver.UPGRADE_GUARDS
    )
    assert "nvidia-smi is not installed" in plan(gpgpu, install=False).problems[0]
    assert "from where the driver came" in plan(machine("own", "")).problems[0]


def test_headers_follow_the_kernel_through_its_upgrades(tmp_path):
    machine = Machine.bare(tmp_path)
    images = ("6.8.0-90-generic", "unsigned-6.8.0-88-generic", "generic-hwe-24.04")
    machine.answers["dpkg-query"] = "".join(f"installed linux-image-{name} 1\n" for name in images)
    assert plan(machine).headers == [
        "linux-headers-6.8.0-90-generic",
        "linux-headers-generic-hwe-24.04",
    ]


@pytest.mark.parametrize("system", ["ubuntu 24.04", "rocky 9.5"])
@pytest.mark.parametrize("version", ["580.65.06", "610.57.04"])
def test_a_working_driver_is_left_alone(tmp_path, system, version):
    result = plan(Machine.bare(tmp_path, system).with_driver(version))
    guards = driver.UPGRADE_GUARDS if system in driver.REPOSITORIES else {}
    assert result == driver.DriverPlan(files=guards)


def test_the_closed_module_will_do_for_hopper(tmp_path):
    machine = Machine.bare(tmp_path, gpus=0).with_driver(is_open=False)
    machine.write(f"{machine.add_device(0, host.NVIDIA, '0x030200')}/device", "0x2330")
    assert not plan(machine).packages


@pytest.mark.parametrize(
    ("state", "wanted", "reason"),
    [
        ({"loaded": "570.86.10"}, "", "CUDA 13 needs 580"),
        ({"is_open": False, "gpus": 0}, "", "Blackwell needs the open one"),
        ({}, "580", "590.48.01 is loaded, and 580 is wanted"),
    ],
)
def test_replacing_a_loaded_driver_needs_a_reboot(tmp_path, state, wanted, reason):
    machine = Machine.bare(tmp_path).with_driver(**state)
    machine.answers["systemctl is-active vllm"] = "active"
    result = plan(machine, wanted, may_reboot=True)
    assert result.packages
    assert reason in result.reboot_reason
    assert not result.problems
    assert "could not restart" in plan(machine, wanted).problems[0]


def test_an_upgrade_under_the_loaded_module_needs_only_a_reboot(tmp_path):
    result = plan(Machine.bare(tmp_path).with_driver("580.65.06", installed="580.95.05"))
    assert not result.packages
    assert result.reboot_reason == "the loaded module is 580.65.06, but libcuda is 580.95.05"


def test_a_users_driver_that_is_not_loaded_is_only_loaded(tmp_path):
    result = plan(Machine.bare(tmp_path).with_files("595.71.05"))
    assert (result.packages, result.modules) == ([], ["nvidia", "nvidia_uvm"])


def test_a_new_kernel_without_a_module_keeps_the_installed_version(tmp_path):
    machine = Machine.bare(tmp_path).with_files("595.71.05")
    del machine.answers["modinfo -F version nvidia"]
    result = plan(machine)
    assert (result.version, result.headers) == ("595.71.05", ["linux-headers-6.8.0-90-generic"])


def test_nvswitches_get_fabric_manager(tmp_path):
    assert "fabricmanager" not in names(plan(Machine.bare(tmp_path / "pcie")).packages)
    hopper, blackwell = Machine.bare(tmp_path / "h100"), Machine.bare(tmp_path / "b200")
    hopper.add_device(20, host.NVIDIA, "0x068000")
    blackwell.write(f"{blackwell.add_device(20, host.MELLANOX, '0x020700')}/vpd", "SMDL=SW_MNG")
    for machine in (hopper, blackwell):
        assert "nvidia-fabricmanager=590.48.01-*" in plan(machine, "590.48.01").packages
        assert plan(machine, "620.70.06").packages[3:5] == [
            "nvidia-fabricmanager=620*",
            "libnvidia-fmdrv1=620.70.06-*",
        ]
        assert "nvidia-fabricmanager" in plan(machine).services
    assert "nvlsm" not in plan(hopper).packages
    assert "nvlsm" in plan(blackwell).packages
    assert "ib_umad" in plan(blackwell).modules


@pytest.mark.parametrize("system", ["ubuntu 24.04", "debian 13"])
def test_secure_boot_needs_the_key_enrolled_first(tmp_path, system):
    machine = Machine.bare(tmp_path, system)
    certificate = driver.SIGNING_CERTIFICATES[system.split()[0]]
    machine.write(host.SECURE_BOOT, "\x06\0\0\0\x01")
    assert f"mokutil --import {certificate}" in plan(machine).problems[0]
    machine.write(certificate, "our key")
    assert plan(machine).problems
    machine.write("/sys/firmware/efi/mok-variables/MokListRT", "a key, our key, another key")
    assert not plan(machine).problems


@pytest.mark.parametrize(
    ("system", "file", "options", "message"),
    [
        ("ubuntu 20.04", None, {}, "this is ubuntu 20.04"),
        ("debian 12", None, {"install": False}, "no NVIDIA kernel module is loaded"),
        ("debian 12", None, {"wanted": "latest"}, "Give a version in quotes"),
        ("debian 12", None, {"wanted": "570"}, "580 or newer"),
        ("debian 12", "/usr/bin/nvidia-uninstall", {}, "Run nvidia-uninstall"),
        ("debian 12", "/run/systemd/container", {}, "on the machine that runs it"),
    ],
)
def test_obstacles_are_named(tmp_path, system, file, options, message):
    machine = Machine.bare(tmp_path, system)
    if file:
        machine.write(file, "")
    assert message in plan(machine, **options).problems[0]


def test_toolkits_stand_side_by_side_and_the_service_gets_pytorchs_major(tmp_path):
    machine = Machine.bare(tmp_path)
    machine.write("/usr/local/cuda-13.0/bin/nvcc", "")
    assert toolkit.plan_toolkits(machine, [12.8, "13-1", "13.0.2"]) == toolkit.ToolkitPlan(
        "/usr/local/cuda-13.1", ["cuda-toolkit-12-8", "cuda-toolkit-13-1"]
    )
    assert "no CUDA 13" in toolkit.plan_toolkits(machine, ["12.8"]).problems[0]
    assert "major and minor" in toolkit.plan_toolkits(machine, ["13"]).problems[0]


def test_the_toolkit_defaults_agree_with_the_lock_and_the_role():
    lock = (ROLES / "python_env/files/requirements.txt").read_text()
    assert int(re.search(r"^cuda-toolkit==(\d+)", lock, re.M)[1]) == toolkit.PYTORCH_CUDA_MAJOR
    assert toolkit.toolkit_problems(spec_for().nvidia.toolkits) == []
    assert all(tuple(map(int, each.split("."))) >= (13, 3) for each in spec_for().nvidia.toolkits)
