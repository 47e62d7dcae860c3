"""The image, network and volume that the containers share."""

import fcntl
import ipaddress
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NETWORK = VOLUME = "glmserve-testbed"
PACKAGES = (
    "systemd,systemd-sysv,dbus,openssh-server,python3,python3-apt,sudo,ca-certificates,"
    "iproute2,procps"
)
SUDO = [] if os.geteuid() == 0 else ["sudo"]
# crun refuses hosts with hybrid cgroups.
PODMAN = [*SUDO, "podman", "--runtime", "runc"]


def podman(*arguments: str) -> str:
    return subprocess.check_output([*PODMAN, *arguments], text=True).strip()


def exists(kind: str, name: str) -> bool:
    return subprocess.run([*PODMAN, kind, "exists", name]).returncode == 0


@contextmanager
def exclusive() -> Iterator[None]:
    """Keep test runs on one machine from creating the same thing twice."""
    with Path(tempfile.gettempdir(), f"glmserve-testbed-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def image(suite: str) -> str:
    """Build a Debian suite's image from its packages, unless it is there, and name it."""
    name = f"localhost/glmserve-testbed:{suite}"
    if exists("image", name):
        return name
    with tempfile.TemporaryDirectory() as scratch:
        archive = f"{scratch}/root.tar"
        forget_identity = ': > "$1/etc/machine-id"; rm -f "$1/etc/resolv.conf" "$1/etc/hostname"'
        options = [f"--include={PACKAGES}", f"--customize-hook={forget_identity}"]
        subprocess.check_call(
            [*SUDO, "mmdebstrap", "--quiet", "--variant=apt", *options, suite, archive]
        )
        podman(
            "import",
            "--quiet",
            "--change=STOPSIGNAL SIGRTMIN+3",
            "--change=ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            archive,
            name,
        )
    return name


def free_address() -> str:
    """Pick an address that no container has, be it running or stopped."""
    if not exists("network", NETWORK):
        podman("network", "create", "--disable-dns", f"--opt=mtu={_uplink_mtu()}", NETWORK)
    subnet = json.loads(podman("network", "inspect", NETWORK))[0]["subnets"][0]["subnet"]
    containers = json.loads(podman("ps", "--all", "--format=json"))
    taken = {(container["Labels"] or {}).get("address") for container in containers}
    _gateway, *addresses = map(str, ipaddress.ip_network(subnet).hosts())
    return next(address for address in addresses if address not in taken)


def bridge_address() -> str:
    """Where a running container reaches this machine."""
    return json.loads(podman("network", "inspect", NETWORK))[0]["subnets"][0]["gateway"]


def _uplink_mtu() -> int:
    routes = json.loads(subprocess.check_output(["ip", "-json", "route", "show", "default"]))
    return int(Path("/sys/class/net", routes[0]["dev"], "mtu").read_text()) if routes else 1500
