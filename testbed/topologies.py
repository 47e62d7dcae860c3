"""Hosts' wiring, as trees of /sys files.

The layouts are those that owners have published. Addresses that a report leaves out are made up.
"""

from dataclasses import dataclass, field
from pathlib import Path

from .machine import Machine, smi_row

ACS_OFFSET, NO_REDIRECTS, REDIRECTS = 0x170, 0x11, 0x1D


@dataclass
class Slot:
    """A root port, with one GPU or with a switch."""

    root_port: str
    node: int
    gpus: list[str]
    switch: str | None = None
    width: int = 16


@dataclass
class Wiring:
    slots: list[Slot]
    acs: bool = False
    iommu: str = "identity"
    generations: tuple[int, int] = (5, 5)  # the link's, and the card's best
    widths: dict[int, int] = field(default_factory=dict)  # of GPUs that are not at ×16


def _switch(bus: int, node: int, gpus: int) -> Slot:
    below = [f"{bus + 3 + number:02x}:00.0" for number in range(gpus)]
    return Slot(f"{bus:02x}:01.1", node, below, f"{bus + 1:02x}:00.0")


def one_socket_with_switches() -> Wiring:
    """An ASRock WRX90, from the hardware pages of local-inference-lab/rtx6kpro."""
    return Wiring([_switch(0x20, 0, 4), _switch(0x40, 0, 4)])


def two_sockets_with_switches() -> Wiring:
    """An ASUS ESC8000A-E13P as delivered, from that repository's page on it."""
    buses = {0x10: 0, 0x70: 0, 0x80: 1, 0xF0: 1}
    return Wiring([_switch(bus, node, 2) for bus, node in buses.items()], acs=True)


def one_socket_without_switches() -> Wiring:
    """Six RTX 4090 on an EPYC, from an NCCL topology dump in NVIDIA/nccl's issues."""
    buses = ("01", "02", "2d", "41", "42", "61")
    slots = [Slot(f"00:0{n}.1", -1, [f"{bus}:00.0"]) for n, bus in enumerate(buses, 1)]
    return Wiring(slots, acs=True, generations=(4, 4))


def configuration_space(control: int) -> bytes:
    """A bridge's, with error reporting first in its list of capabilities, and then ACS."""
    space = bytearray(4096)
    space[0x100:0x104] = (ACS_OFFSET << 20 | 0x10001).to_bytes(4, "little")
    space[ACS_OFFSET : ACS_OFFSET + 8] = bytes([0x0D, 0, 1, 0, 0x5F, 0, control, 0])
    return bytes(space)


def wired(root: Path, wiring: Wiring) -> Machine:
    machine, rows = Machine.bare(root, gpus=0).with_driver(gpus=0), list[str]()
    machine.write("/usr/bin/numactl", "")
    machine.path("/sys/bus/pci/devices").mkdir(parents=True)

    def add(path: list[str], **files: object) -> Path:
        folder = machine.path("/sys/devices/pci0000:00").joinpath(
            *(f"0000:{each}" for each in path)
        )
        folder.mkdir(parents=True)
        machine.path(f"/sys/bus/pci/devices/{folder.name}").symlink_to(folder)
        for name, value in files.items():
            (folder / name).write_text(f"{value}\n")
        return folder

    def add_port(path: list[str]) -> None:
        space = configuration_space(REDIRECTS if wiring.acs else NO_REDIRECTS)
        (add(path) / "config").write_bytes(space)

    for slot in wiring.slots:
        node, above = max(slot.node, 0), [slot.root_port]
        machine.write(
            f"/sys/devices/system/node/node{node}/cpu0/topology/physical_package_id", f"{node}"
        )
        add_port(above)
        if slot.switch:
            add(above := [*above, slot.switch], current_link_width=slot.width, max_link_width=16)
        for place, address in enumerate(slot.gpus):
            port = [f"{int(slot.switch[:2], 16) + 1:02x}:{place:02x}.0"] if slot.switch else []
            if port:
                add_port(above + port)
            group = add([*above, *port, address], numa_node=slot.node) / "iommu_group"
            group.mkdir()
            (group / "type").write_text(wiring.iommu)
            link = (*wiring.generations, wiring.widths.get(len(rows), 16), 16)
            rows.append(smi_row(len(rows), address=address, link=link))
    machine.answers["nvidia-smi --query-gpu"] = "".join(rows)
    return machine
