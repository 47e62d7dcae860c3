"""The driver and toolkit roles with real apt and systemd, against a stand-in for NVIDIA."""

import os
import re
from pathlib import Path

import pytest

from testbed.container import Container
from testbed.nvidia_repository import UNBUILDABLE, write_repository

pytestmark = pytest.mark.server

SUITES = {"bookworm": "debian12", "trixie": "debian13"}
ROLES = {"roles": ["glmserve.deploy.nvidia_driver", "glmserve.deploy.cuda_toolkit"]}
PREFLIGHT = {
    "tasks": [
        {"import_role": {"name": "glmserve.deploy.preflight", "tasks_from": stage}}
        for stage in ("main", "gpu")
    ]
}
SERVER = """[Service]
ExecStart=/usr/bin/python3 -m http.server --bind 127.0.0.1 --directory /srv/nvidia 8099
ExecStartPost=/bin/bash -c 'until echo > /dev/tcp/127.0.0.1/8099; do sleep 0.2; done'
[Install]
WantedBy=multi-user.target
"""
FIRST_RELEASES = {"nvidia_driver_version": "590.48.01", "cuda_toolkit_versions": ["12.8", "13.1"]}
PASSWORD = "marker0of0a0secret"
NO_DEBIAN = "find /etc/apt/sources.list* -type f ! -name 'cuda-*' -delete"


# Each lock is held until apt has met it, as unattended-upgrades holds them after a first boot.
LOCKS = """
import fcntl, subprocess, time
locks = [open(path, "w") for path in ("/var/lib/dpkg/lock-frontend", "/var/lib/apt/lists/lock")]
for lock in locks:
    fcntl.lockf(lock, fcntl.LOCK_EX)
subprocess.run(["systemd-notify", "--ready"])
for lock, sign in zip(locks, ("pgrep apt-get", "ls /etc/apt/auth.conf.d/glmserve*")):
    while subprocess.call(sign, shell=True):
        time.sleep(0.2)
    time.sleep(3)
    lock.close()
"""
SANDBOX_REPORT = """#!/bin/sh
case $1 in -c) exit;; esac
interfaces=$(ip -brief -4 address | cut -d" " -f1)
disk=$(touch /srv/open/x 2>&- || echo read-only)
echo "$(id -un),$interfaces,$disk,$NCCL_IB_DISABLE,$OWN" >&2
"""


@pytest.fixture
def real_dkms():
    return False


@pytest.fixture(params=SUITES)
def host(request, tmp_path, real_dkms):
    kernel = os.uname().release if real_dkms else "6.12.57-amd64"
    write_repository(tmp_path / "nvidia", SUITES[request.param], kernel, real_dkms)
    container = Container(f"driver-{request.param}").create(request.param, "--restart=always")
    container.put(tmp_path / "nvidia", "/srv/nvidia")
    container.put(Path(__file__).parents[2] / "testbed/pose-as-machine", "/srv/pose-as-machine")
    container.run("tee", "/srv/kernel", stdin=kernel)
    container.run("tee", "/etc/systemd/system/repository.service", stdin=SERVER)
    container.run("systemctl", "enable", "--now", "repository")
    yield container
    container.remove()


@pytest.fixture
def deploy(play, host, real_dkms):
    def run(*options, tasks=ROLES, fails=False, **variables):
        if not real_dkms:
            shell(host, NO_DEBIAN)
        variables |= {
            "nvidia_driver_repository": f"http://user:{PASSWORD}@127.0.0.1:8099/",
            "glmserve_download_environment": {},
        }
        output = play(tasks, "-vvv", *options, container=host, variables=variables, fails=fails)
        assert PASSWORD not in output + host.run("journalctl", "--all")
        return output

    return run


def shell(host, script):
    return host.run("sh", "-ec", script)


def installed(host):
    listing = host.run("dpkg-query", "-Wf", "${db:Status-Status} ${Package} ${Version}\n")
    return dict(re.findall(r"^installed (\S*(?:nvidia|cuda|dkms)\S*) (\S+)$", listing, re.M))


def driver_versions(host):
    return {
        version
        for name, version in installed(host).items()
        if re.search("nvidia|libcuda", name) and "pinning" not in name
    }


def become_guest(host, version):
    line = f"NVRM version: NVIDIA UNIX Open Kernel Module  {version}  "
    shell(host, "mountpoint -q /proc/driver || mount -t tmpfs none /proc/driver")
    shell(host, f"mkdir -p /proc/driver/nvidia; echo '{line}' > /proc/driver/nvidia/version")


def test_a_bare_machine_gets_a_pinned_driver_and_reboots_only_when_allowed(host, deploy):
    host.run("/srv/pose-as-machine")
    assert "needs a reboot: nouveau holds the GPUs" in deploy(fails=True, **FIRST_RELEASES)
    assert shell(host, "ls /sys/module") == "nouveau"

    deploy(nvidia_driver_reboot=True, **FIRST_RELEASES)
    assert "GPU-0abc" in host.run("nvidia-smi", "--query-gpu")
    assert driver_versions(host) == {"590.48.01-1"}
    assert "nvidia-driver" not in installed(host)
    assert shell(host, "ls /run/persistence-mode")
    for service in ("nvidia-persistenced", "nvidia-fabricmanager"):
        assert shell(host, f"systemctl is-active {service}; systemctl is-enabled {service}")
    assert shell(host, "for nvcc in /usr/local/cuda-*/bin/nvcc; do $nvcc; done") == "12.8\n13.1"

    shell(host, "apt-get -y dist-upgrade")
    assert driver_versions(host) == {"590.48.01-1"}
    assert "changed=0" in deploy(cuda_toolkit_versions=["13.1"])

    shell(host, "useradd --system glmserve; ln -s python3 /usr/bin/python")
    settings = {"glmserve_model": "smollm2", "preflight_ignore": ["disk", "memory"]}
    output = deploy(tasks=PREFLIGHT, fails=True, python_env_path="/usr", **settings)
    assert "[probes] PyTorch does not start in the serving environment: No module named" in output
    assert "changed=0" in output

    shell(
        host, "mkdir -m 777 /srv/open; mkdir -p /srv/env/bin; install /dev/null /srv/env/bin/python"
    )
    host.run("tee", "/srv/env/bin/python", stdin=SANDBOX_REPORT)
    settings |= {"python_env_path": "/srv/env", "vllm_service_environment": {"OWN": "own"}}
    output = deploy(tasks=PREFLIGHT, fails=True, **settings)
    assert "glmserve,lo,read-only,1,own" in output, output[-1500:]


def test_a_guest_follows_its_hosts_exact_version_with_no_kernel_module(host, deploy):
    become_guest(host, "595.71.05")
    host.run(
        "systemd-run", "--service-type=notify", "-p", "NotifyAccess=all", "python3", "-c", LOCKS
    )
    deploy()
    assert driver_versions(host) == {"595.71.05-1"}
    become_guest(host, "580.95.05")
    deploy()
    assert driver_versions(host) == {"580.95.05-1"}
    assert not any("dkms" in name for name in installed(host))


@pytest.mark.slow
def test_a_machine_changes_branch_on_request_and_check_mode_changes_nothing(host, deploy):
    host.run("/srv/pose-as-machine")
    host.run("rm", "/sys/bus/pci/devices/0x030200/driver")
    is_trixie = "trixie" in host.name
    assert f"nvidia-kernel-open-dkms={620 if is_trixie else 580}*" in deploy("--check")
    assert installed(host) == {}
    deploy()  # nouveau holds no GPU, so the module loads without a reboot
    assert driver_versions(host) == ({"620.70.06-1", "620-1"} if is_trixie else {"580.95.05-1"})
    assert host.run("/usr/local/cuda-13.3/bin/nvcc") == "13.3"
    shell(host, "apt-get -y remove libnvidia-fmdrv1")
    deploy(nvidia_driver_version=595, nvidia_driver_reboot="yes")
    assert driver_versions(host) == {"595.71.05-1"}
    assert "595.71.05" in shell(host, "cat /proc/driver/nvidia/version")
    assert "changed=0" in deploy()


@pytest.mark.slow
@pytest.mark.parametrize(("host", "real_dkms"), [("trixie", True)], indirect=["host"])
def test_a_failed_build_is_quoted_and_another_version_repairs_the_host(host, deploy):
    host.run("/srv/pose-as-machine")
    host.run("rm", "/sys/bus/pci/devices/0x030200/driver")
    output = deploy(fails=True, nvidia_driver_version=UNBUILDABLE)
    assert f"Driver {UNBUILDABLE} does not compile for this kernel" in output
    assert re.search(
        r"(?s)From make\.log:.*nvidia\.c:2:\d+: error: .*dropped_from_this_kernel", output
    )
    assert host.run("dpkg", "--audit") == ""

    # An installation by hand leaves the package half configured.
    host.run(
        "apt-get",
        "-y",
        "--no-install-recommends",
        "install",
        "nvidia-kernel-open-dkms",
        check=False,
    )
    assert "nvidia-kernel-open-dkms" in host.run("dpkg", "--audit", check=False)
    deploy(nvidia_driver_version="620")
    assert re.search(
        rf"nvidia/620\S+ {os.uname().release}, x86_64: installed", host.run("dkms", "status")
    )
    assert "GPU-0abc" in host.run("nvidia-smi", "--query-gpu")
    assert "changed=0" in deploy()

    host.run("dpkg", "--remove", "nvidia-driver-cuda")
    deploy()
    assert "GPU-0abc" in host.run("nvidia-smi", "--query-gpu")


@pytest.mark.slow
def test_what_the_repository_lacks_or_has_not_signed_is_refused(host, deploy):
    become_guest(host, "580.11.22")
    assert "apt-cache search nvidia-driver-pinning" in deploy(fails=True)
    become_guest(host, "580.95.05")
    assert "set cuda_toolkit_versions" in deploy(fails=True, cuda_toolkit_versions=["13.9"])
    shell(host, "sed -i s/NVIDIA/Forged/ /srv/nvidia/*/*/InRelease; rm -r /var/lib/apt/lists/*")
    deploy(fails=True)
    assert "cuda-toolkit-13-3" not in installed(host)


@pytest.mark.slow
def test_unattended_upgrades_and_needrestart_leave_the_driver_alone(host, deploy):
    shell(host, "apt-get update; apt-get -y install unattended-upgrades needrestart")
    become_guest(host, "580.95.05")
    deploy()
    shell(host, "apt-get -y purge 'nvidia-driver-pinning-*'")  # as with a driver the user brought
    shell(
        host,
        """echo 'Unattended-Upgrade::Origins-Pattern {"o=NVIDIA";};' > /etc/apt/apt.conf.d/99""",
    )
    host.run("unattended-upgrade")
    assert driver_versions(host) == {"580.95.05-1"}
    shell(host, "rm /etc/apt/apt.conf.d/*glmserve*; unattended-upgrade")
    assert driver_versions(host) == {"620.70.06-1"}

    rules = r"""our %nrconf; eval `cat /etc/needrestart/needrestart.conf`; die $@ if $@;
        print map { $nrconf{override_rc}{$_} } grep { "vllm.service" =~ /$_/ }
        keys %{$nrconf{override_rc}}"""
    assert host.run("perl", "-e", rules) == "0"
