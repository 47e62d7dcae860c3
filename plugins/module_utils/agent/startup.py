"""The hooks of vllm.service."""

import os
import socket
from pathlib import Path

from ..common import client
from ..common.address_filter import FILTERED_ADDRESS, NO_ADDRESS_FILTER
from ..common.commands import run, wait_until
from ..common.host import Host
from ..common.refusal import Refusal
from ..nvidia import devices
from . import proof, service
from .release import Release

# An idle GPU is never quite empty, whatever share vLLM is told to take.
MOST_FREE = 0.9


def before_start(release: Release) -> None:
    """What the sandbox cannot do for itself. Runs as root."""
    count, visible = release.manifest["gpus"], os.environ.get("CUDA_VISIBLE_DEVICES")
    host = Host()
    if problem := devices.hung_firmware(host, devices.visible_gpus(host, count, visible), count):
        proof.note(problem=problem, needs_reboot=True)
        print(problem, flush=True)
        run("systemctl", "stop", "--no-block", service.UNIT)  # or systemd would try for ever
        raise Refusal(f"{service.UNIT} stays stopped until then.")
    devices.create_device_nodes()
    devices.wait_until_free(count, visible, min(release.manifest["gpu_share"], MOST_FREE))


def require_address_filter() -> None:
    """Where systemd may not use BPF, it starts a unit without the filter that the unit asks for."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.sendto(b"", (FILTERED_ADDRESS, 9))
        except PermissionError:
            return
    raise Refusal(NO_ADDRESS_FILTER)


def wait_until_ready() -> None:
    """Hold the unit in `activating`. systemd's TimeoutStartSec is the only clock."""
    process = Path("/proc", os.environ.get("MAINPID", "gone"))

    def is_ready() -> bool:
        if not process.exists():
            raise Refusal("vLLM stopped before it was ready.")
        return client.engine().get("/health") is not None

    wait_until(is_ready, float("inf"))
