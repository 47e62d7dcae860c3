"""Reads nvidia-smi's output. Any of its values may be words, such as `[N/A]`, which count as 0."""

from __future__ import annotations

import re
from typing import NamedTuple

CSV = "--format=csv,noheader,nounits"
# Names come last, since they may hold commas.
GPU_QUERY = (
    "--query-gpu=index,uuid,pci.bus_id,memory.total,memory.used,pcie.link.gen.max,"
    "pcie.link.gen.gpumax,pcie.link.width.current,pcie.link.width.max,gpu_recovery_action,name"
)
PROCESS_QUERY = "--query-compute-apps=gpu_uuid,pid,used_memory,process_name"


class Gpu(NamedTuple):
    number: int
    uuid: str
    address: str  # as in /sys/bus/pci/devices
    total_mib: int
    used_mib: int
    generation: int  # of PCIe, under load. An idle link slows down
    best_generation: int
    width: int
    best_width: int
    needs_reset: bool
    name: str


class GpuProcess(NamedTuple):
    uuid: str
    pid: str
    memory_mib: str
    name: str


def _rows(output: str, columns: int) -> list[list[str]]:
    rows = [line.split(",", columns - 1) for line in output.splitlines()]
    return [[cell.strip() for cell in row] for row in rows if len(row) == columns]


def _gpu(row: list[str]) -> Gpu:
    number, uuid, bus, *figures, _, name = row
    total, used, *link = (int(each) if each.isdecimal() else 0 for each in figures)
    generation, best_generation, width, best_width = link
    return Gpu(
        *(int(number), uuid, re.sub(r"^0000(?=\w{4}:)", "", bus.lower()), total, used),
        *(generation, best_generation, width, best_width),
        needs_reset=bool(re.search("reset|reboot|is lost", " ".join(row[1:-1]).lower())),
        name=name,
    )


def gpus(output: str) -> list[Gpu]:
    return [_gpu(row) for row in _rows(output, len(Gpu._fields)) if row[0].isdecimal()]


def lost_gpus(output: str) -> list[str]:
    """The lines that stand in place of the GPUs which no longer answer."""
    return re.findall(r"Unable to determine the device handle for GPU.*", output)


def processes(output: str) -> list[GpuProcess]:
    return [GpuProcess(*row) for row in _rows(output, len(GpuProcess._fields))]
