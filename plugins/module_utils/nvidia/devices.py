"""The GPUs that a release starts on."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

from ..common import smi
from ..common.commands import wait_until
from ..common.host import Host
from ..common.refusal import Refusal
from ..common.smi import Gpu

FREE_TIMEOUT = 120


def visible_gpus(host: Host, count: int, visible_devices: str | None) -> list[Gpu]:
    """The first `count` that CUDA shows with this CUDA_VISIBLE_DEVICES."""
    if visible_devices is None:
        return host.gpus[:count]
    return [
        gpu
        for name in map(str.strip, visible_devices.split(","))
        for gpu in host.gpus
        if name == str(gpu.number) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
    ][:count]


def service_gpus(host: Host, count: int, users_choice: str | None) -> list[Gpu]:
    """Unless the user names them, those with the most memory: a display card may come first."""
    if users_choice is not None:
        return visible_gpus(host, count, users_choice)
    return sorted(sorted(host.gpus, key=lambda gpu: -gpu.total_mib)[:count])


def selection(host: Host, gpus: list[Gpu]) -> str:
    """CUDA_VISIBLE_DEVICES for these GPUs, or nothing if they are the first anyway."""
    return "" if gpus == host.gpus[: len(gpus)] else ",".join(str(gpu.number) for gpu in gpus)


def hung_firmware(host: Host, gpus: list[Gpu], count: int) -> str | None:
    """What to say, if the service needs a GPU that no restart of a process will bring back."""
    faults = [
        f"GPU {gpu.number} at {gpu.address} asks for a reset" for gpu in gpus if gpu.needs_reset
    ]
    faults += smi.lost_gpus(host.smi[1]) if len(gpus) < count else []
    if not faults:
        return None
    return (
        f"The host needs a reboot: {'; '.join(faults)}. Its firmware has hung, and restarting vLLM "
        "cannot help. `dmesg | grep Xid` has the cause. If a reboot does not bring the GPU back, "
        "turn the power off and on."
    )


def create_device_nodes() -> None:
    """After a boot nothing has made /dev/nvidia-uvm. CUDA makes it, but only for root."""
    if not Path("/dev/nvidia-uvm").exists():
        try:
            ctypes.CDLL("libcuda.so.1").cuInit(0)
        except OSError as error:
            raise Refusal(
                f"The NVIDIA driver is missing: {error}. Run the site playbook."
            ) from error


def open_device_nodes(devices: Path = Path("/dev")) -> None:
    for node in [devices / "nvidiactl", devices / "nvidia-uvm", *devices.glob("nvidia[0-9]*")]:
        try:
            os.close(os.open(node, os.O_RDWR))
        except OSError as error:
            raise Refusal(
                f"The service cannot open {node}: {error.strerror}. In a container, pass the "
                "node through again: its device number can change when the host is updated."
            ) from error


def wait_until_free(
    count: int, visible_devices: str | None, share: float, seconds: float = FREE_TIMEOUT
) -> None:
    """The driver frees a dead process's memory late, and vLLM sizes its cache by what is free."""

    def occupied() -> list[str]:
        return [
            f"GPU {gpu.number} has {gpu.used_mib} of {gpu.total_mib} MiB in use"
            for gpu in visible_gpus(Host(), count, visible_devices)
            if gpu.total_mib and gpu.used_mib > (1 - share) * gpu.total_mib
        ]

    if not wait_until(lambda: not occupied(), seconds, interval=0.5):
        users = [f"{each.name} (pid {each.pid})" for each in Host().gpu_processes]
        raise Refusal(
            f"{'; '.join(occupied())}, by: {'; '.join(users) or 'no visible process'}. "
            "Stop what uses them, or lower the flag gpu-memory-utilization."
        )
