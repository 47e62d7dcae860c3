"""Whether a host can join a group."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..common.address_filter import FILTERED_ADDRESS, NO_ADDRESS_FILTER
from ..common.host import Host


def interfaces(host: Host) -> dict[str, str]:
    """Interfaces by their first IPv4 address, which is the one that Gloo and NCCL listen on."""
    listing = host.run("ip", "-brief", "-4", "address", "show", "up")[1]
    found = re.findall(r"^([^\s@]+)\S*\s+\S+\s+([\d.]+)", listing, re.M)
    return {address: name for name, address in found if name != "lo"}


def check_group(host: Host, address: str) -> Iterator[str]:
    if address not in (usable := interfaces(host)):
        listing = ", ".join(f"{each} ({name})" for each, name in usable.items()) or "none"
        yield (
            f"The group would reach this host at {address}, which is not the first address of any "
            f"of its interfaces. Set glmserve_group_address to one of those: {listing}."
        )
    filtered = ("systemd-run", "--quiet", "--pipe", "--collect", "--property=IPAddressDeny=any")
    send = f"echo > /dev/udp/{FILTERED_ADDRESS}/9"
    if not host.run(*filtered, "bash", "-c", send)[0]:
        yield NO_ADDRESS_FILTER
