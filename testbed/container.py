"""One container, reached over SSH as a user with sudo."""

import hashlib
import os
import subprocess
import time
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from .podman import NETWORK, PODMAN, VOLUME, exclusive, exists, free_address, image, podman

PROJECT = Path(__file__).resolve().parent.parent
STATE = PROJECT / ".testbed"
SSH_KEY = STATE / "ssh_key"
CA_BUNDLE = "/etc/ssl/testbed-ca.crt"
INHERITED = ("HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT", "HF_ENDPOINT")
PROXIES = ("http_proxy", "https_proxy", "no_proxy")

# On a host with cgroups v1, podman hands every container the host's own systemd hierarchy, where
# each systemd deletes the others' groups. A cgroup2 mount shows only the container's own.
BOOT = """
[ -e /sys/fs/cgroup/cgroup.controllers ] || mount -t cgroup2 cgroup2 /sys/fs/cgroup
exec /sbin/init
"""

# uv's cache outlives the container. Hard links cannot cross mounts, so the environments sit on
# the same volume: each then takes seconds and next to no space.
PREPARE = """
useradd --create-home --shell /bin/bash deployer
echo 'deployer ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/deployer
install -d -o deployer -m 700 /home/deployer/.ssh
echo "$1" > /home/deployer/.ssh/authorized_keys
rm -rf "/srv/testbed/$HOSTNAME"
mkdir -p /srv/testbed/uv "/srv/testbed/$HOSTNAME" /opt/glmserve /var/cache/glmserve
ln -s /srv/testbed/uv /var/cache/glmserve/uv
ln -s "/srv/testbed/$HOSTNAME" /opt/glmserve/envs
"""


@dataclass(frozen=True)
class Container:
    name: str

    @property
    def id(self) -> str:
        """Podman's name for it, which differs between checkouts."""
        return f"glmserve-{self.name}-{hashlib.sha256(bytes(PROJECT)).hexdigest()[:6]}"

    @property
    def address(self) -> str:
        return podman("inspect", "--format={{.Config.Labels.address}}", self.id)

    def is_running(self) -> bool:
        return bool(podman("ps", "--quiet", f"--filter=name={self.id}"))

    def create(self, suite: str = "bookworm", *podman_options: str) -> Container:
        """Boot a fresh container, in place of any with this name."""
        self.remove()
        with exclusive():
            if not SSH_KEY.exists():
                STATE.mkdir(exist_ok=True)
                subprocess.check_call(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", SSH_KEY])
            address = free_address()
            bundle = os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")
            podman(
                *("run", "--detach", f"--name={self.id}", f"--hostname={self.id}"),
                *(f"--network={NETWORK}", f"--ip={address}", f"--label=address={address}"),
                # This machine's ARP cache outlives a container, so an address keeps its MAC.
                f"--mac-address=02:00:{ip_address(address).packed.hex(':')}",
                # Without SYS_ADMIN, systemd silently skips a unit's sandbox.
                *("--systemd=always", "--cgroupns=private", "--cap-add=SYS_ADMIN,NET_ADMIN"),
                *("--cap-add=SYS_PTRACE", "--security-opt=apparmor=unconfined"),
                *("--ulimit=nofile=20000:20000", "--ulimit=nproc=4096:4096", "--shm-size=2g"),
                *(f"--volume={VOLUME}:/srv/testbed", f"--volume={bundle}:{CA_BUNDLE}:ro"),
                *podman_options,
                *(image(suite), "sh", "-ec", BOOT),
            )
        self.run("bash", "-ec", PREPARE, "-", SSH_KEY.with_suffix(".pub").read_text())
        self._wait_for_sshd()
        return self

    def remove(self) -> None:
        if exists("container", self.id):
            self.run("rm", "-rf", f"/srv/testbed/{self.id}", check=False)
            podman("rm", "--force", "--time=0", self.id)

    def power_cycle(self) -> None:
        """Kill every process at once, then boot."""
        podman("stop", "--time=0", self.id)
        podman("start", self.id)
        self._wait_for_sshd()

    def run(self, *command: str, check: bool = True, stdin: str = "") -> str:
        """Run a command as root, and return its output."""
        result = subprocess.run(
            [*PODMAN, "exec", "--interactive", self.id, *command],
            input=stdin,
            capture_output=True,
            text=True,
        )
        if check and result.returncode:
            raise RuntimeError(f"{command} failed in {self.id}:\n{result.stdout}{result.stderr}")
        return result.stdout.strip()

    def put(self, source: Path, destination: str) -> None:
        self.run("mkdir", "-p", str(Path(destination).parent))
        podman("cp", str(source), f"{self.id}:{destination}")

    def host_variables(self) -> dict[str, object]:
        """What an inventory needs to reach the container, and the container to download."""
        trust = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"), CA_BUNDLE)
        inherited = {name: os.environ[name] for name in INHERITED + PROXIES if name in os.environ}
        return {
            "ansible_host": self.address,
            "ansible_user": "deployer",
            "ansible_ssh_private_key_file": str(SSH_KEY),
            "ansible_ssh_common_args": "-o UserKnownHostsFile=/dev/null -o LogLevel=ERROR",
            "ansible_host_key_checking": False,
            "ansible_control_path": f"%(directory)s/{self.id}",
            "ansible_python_interpreter": "/usr/bin/python3",
            "glmserve_download_environment": trust | inherited,
        }

    def _wait_for_sshd(self) -> None:
        deadline = time.monotonic() + 120
        while self.run("systemctl", "is-active", "ssh", check=False) != "active":
            if time.monotonic() > deadline:
                raise TimeoutError(f"sshd did not start in {self.id}")
            time.sleep(0.5)
        # A shared connection to the container's former self would hang.
        (Path.home() / ".ansible/cp" / self.id).unlink(missing_ok=True)
