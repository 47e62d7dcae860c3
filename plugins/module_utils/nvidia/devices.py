"""The GPUs that a release starts on."""

import ctypes
import os
from pathlib import Path
from typing import Any

from ..common.commands import run, wait_until
from ..common.refusal import Refusal

CSV = "--format=csv,noheader,nounits"
FREE_TIMEOUT = 120


def memory() -> list[dict[str, Any]]:
    """Each GPU and its memory in MiB."""
    lines = run("nvidia-smi", "--query-gpu=index,uuid,name,memory.used,memory.total", CSV)
    return [
        {"index": index, "uuid": uuid, "name": name, "used_mib": int(used), "total_mib": int(total)}
        for index, uuid, name, used, total in (line.split(", ") for line in lines.splitlines())
    ]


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


def wait_until_free(count: int, share: float, seconds: float = FREE_TIMEOUT) -> None:
    """The driver frees a dead process's memory late, and vLLM sizes its cache by what is free."""

    def occupied() -> list[str]:
        return [
            f"GPU {gpu['index']} has {gpu['used_mib']} of {gpu['total_mib']} MiB in use"
            for gpu in _visible(memory())[:count]
            if gpu["used_mib"] > (1 - share) * gpu["total_mib"]
        ]

    if not wait_until(lambda: not occupied(), seconds, interval=0.5):
        users = run("nvidia-smi", "--query-compute-apps=pid,process_name", CSV).splitlines()
        raise Refusal(
            f"{'; '.join(occupied())}, by: {'; '.join(users) or 'no visible process'}. "
            "Stop what uses them, or lower the flag gpu-memory-utilization."
        )


def _visible(gpus: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return gpus
    return [
        gpu
        for name in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(","))
        for gpu in gpus
        if name == gpu["index"] or (name.startswith("GPU-") and gpu["uuid"].startswith(name))
    ]
