"""How each GPU is wired: its link, the bridges above it, its socket. Nothing here changes it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from ..common.host import Host
from ..common.smi import Gpu

DEVICES = "/sys/bus/pci/devices"
ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
EXTENDED_CAPABILITIES, ACS, ACS_CONTROL, ACS_REDIRECTS = 0x100, 0x000D, 6, 0b1100


class Bridge(NamedTuple):
    address: str
    width: int
    best_width: int
    redirects: bool  # ACS sends what GPUs write to each other up to the root complex


class Place(NamedTuple):
    gpu: Gpu
    bridges: list[Bridge]  # the root port, then each switch's upstream and downstream port
    node: int | None  # of NUMA
    socket: int | None
    iommu: str

    @property
    def switch(self) -> str | None:
        """The outermost one."""
        return self.bridges[1].address if len(self.bridges) > 1 else None


def places(host: Host, gpus: list[Gpu]) -> list[Place]:
    return [_place(host, gpu) for gpu in gpus]


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _place(host: Host, gpu: Gpu) -> Place:
    folder = f"{DEVICES}/{gpu.address}"
    above = filter(ADDRESS.fullmatch, host.path(folder).resolve().parent.parts)
    node = _number(host.read(f"{folder}/numa_node"))
    cores = host.path(f"/sys/devices/system/node/node{node}").glob(
        "cpu*/topology/physical_package_id"
    )
    socket = next((_number(core.read_text().strip()) for core in cores), None)
    kind = host.read(f"{folder}/iommu_group/type")
    iommu = "translated" if kind.startswith("DMA") else "passthrough" if kind else "off"
    return Place(gpu, [_bridge(host, address) for address in above], node, socket, iommu)


def _bridge(host: Host, address: str) -> Bridge:
    width, best_width = (
        _number(host.read(f"{DEVICES}/{address}/{which}_link_width")) or 0
        for which in ("current", "max")
    )
    return Bridge(
        address, width, best_width, redirects(host.read_bytes(f"{DEVICES}/{address}/config"))
    )


def redirects(config: bytes) -> bool:
    """Walks the list of extended capabilities in a device's configuration space."""
    offset, seen = EXTENDED_CAPABILITIES, set()
    while offset >= EXTENDED_CAPABILITIES and offset not in seen:
        seen.add(offset)
        header = int.from_bytes(config[offset : offset + 4], "little")
        if header & 0xFFFF == ACS:
            control = config[offset + ACS_CONTROL : offset + ACS_CONTROL + 1]
            return bool(int.from_bytes(control, "little") & ACS_REDIRECTS)
        offset = header >> 20 & ~3
    return False


def grouped(gpus: list[Place], key: Callable[[Place], Any]) -> dict[Any, list[Place]]:
    groups = defaultdict(list)
    for place in gpus:
        groups[key(place)].append(place)
    return dict(groups)


def other_orders(gpus: list[Place]) -> list[str]:
    """Values of CUDA_VISIBLE_DEVICES to try: neighbours together, and the two sides in turn."""
    together = sorted(gpus, key=lambda each: (each.socket or 0, each.node or 0, each.switch or ""))
    sides = grouped(together, lambda each: each.socket)
    sides = sides if len(sides) > 1 else grouped(together, lambda each: each.switch)
    in_turn = list(filter(None, chain(*zip_longest(*sides.values()))))
    present, *orders = (
        ",".join(str(each.gpu.number) for each in order) for order in (gpus, together, in_turn)
    )
    return [order for order in dict.fromkeys(orders) if order != present]
