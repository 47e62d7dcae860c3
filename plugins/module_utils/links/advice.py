"""What in a host's wiring costs speed, each with its remedy."""

from __future__ import annotations

from collections.abc import Iterator

from ..common.host import Host
from .topology import Place, grouped


def advice(host: Host, gpus: list[Place]) -> list[str]:
    between_gpus = [] if host.has_nvswitch else [*_acs(gpus), *_iommu(gpus), *_sockets(gpus)]
    return [*_slow_cards(gpus), *_narrow_switches(gpus), *between_gpus, *_binding(host, gpus)]


def _named(gpus: list[Place]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {', '.join(str(each.gpu.number) for each in gpus)}"


def _slow_cards(gpus: list[Place]) -> Iterator[str]:
    widths = grouped(gpus, lambda each: (each.gpu.width, each.gpu.best_width))
    for (width, best), cards in widths.items():
        if 0 < width < best:
            yield (
                f"{_named(cards)}: the link is ×{width}, of ×{best}, and the slowest link sets the "
                "pace of all. Reseat the card and its cables, use a full slot, or undo the slot's "
                "bifurcation in the firmware."
            )
    generations = grouped(gpus, lambda each: (each.gpu.generation, each.gpu.best_generation))
    for (generation, best), cards in generations.items():
        if 0 < generation < best:
            yield (
                f"{_named(cards)}: the link is PCIe {generation}, and the card can do PCIe {best}. "
                "Each generation doubles the speed. Look for a limit in the firmware, or an older "
                "slot or riser."
            )


def _narrow_switches(gpus: list[Place]) -> Iterator[str]:
    for port in dict.fromkeys(port for each in gpus for port in each.bridges[1::2]):
        if 0 < port.width < port.best_width:
            below = [each for each in gpus if port in each.bridges]
            yield (
                f"{_named(below)}: the link above their switch {port.address} is ×{port.width}, of "
                f"×{port.best_width}. Reseat its cables, or widen its port in the firmware."
            )


def _acs(gpus: list[Place]) -> Iterator[str]:
    switches = grouped(gpus, lambda each: each.switch)
    sharing = [each for each in gpus if each.switch and len(switches[each.switch]) > 1]
    held = [each for each in sharing if any(port.redirects for port in each.bridges[2:])]
    ports = dict.fromkeys(port.address for each in held for port in each.bridges if port.redirects)
    if held:
        yield (
            f"{_named(held)}: ACS forces their traffic out of their switch and through the root "
            "complex, which can halve its speed. Unless the GPUs go to virtual machines, turn ACS "
            f"off in the firmware, or boot with 'pci=disable_acs_redir={';'.join(ports)}'."
        )


def _iommu(gpus: list[Place]) -> Iterator[str]:
    if translated := [each for each in gpus if each.iommu == "translated"]:
        yield (
            f"{_named(translated)}: the IOMMU translates every transfer, which slows or breaks "
            "peer access. Boot with iommu=pt."
        )


def _sockets(gpus: list[Place]) -> Iterator[str]:
    sockets = grouped(gpus, lambda each: each.socket)
    if len(sockets.keys() - {None}) > 1:
        yield (
            f"{' and '.join(map(_named, sockets.values()))} are on different sockets, and every "
            "exchange crosses between them. If the slots allow, put all cards on one socket."
        )


def _binding(host: Host, gpus: list[Place]) -> Iterator[str]:
    if host.numa_nodes < 2:
        return
    if unplaced := [each for each in gpus if each.node is None]:
        yield (
            f"{_named(unplaced)}: the firmware names no NUMA node, so the workers cannot be bound "
            "to one. In a virtual machine, attach each GPU to its own node's PCIe root."
        )
    elif not host.path("/usr/bin/numactl").exists():
        yield "The workers cannot be bound to their GPU's NUMA node. Install numactl."
