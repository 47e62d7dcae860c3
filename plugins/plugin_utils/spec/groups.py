"""Hosts that serve one model together, as the inventory has them."""

from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address
from typing import Any

from ...module_utils.common.refusal import Refusal, nearest

Variables = Mapping[str, Any]
ALONE: dict[str, Any] = {"members": [], "rank": 0}


def membership(variables: Variables) -> dict[str, Any]:
    """The `members` of this host's group, each with its name and address, and the host's `rank`."""
    host, hostvars = variables["inventory_hostname"], variables["hostvars"]
    if not (name := hostvars[host].get("glmserve_group")):
        return ALONE
    if not isinstance(name, str) or name not in variables["groups"]:
        raise Refusal(
            f"glmserve_group is {name!r}, and the inventory has no group of that name. "
            f"{nearest(str(name), variables['groups'])}"
        )
    names = list(variables["groups"][name])
    if host not in names:
        raise Refusal(f"{host} has glmserve_group: {name}, and is not in that group. Add it.")
    if others := [each for each in names if hostvars[each].get("glmserve_group") != name]:
        raise Refusal(
            f"{', '.join(others)} in the group {name} must have glmserve_group: {name} too. "
            "Set it in the group's vars."
        )
    if absent := [each for each in names if each not in variables["ansible_play_hosts_all"]]:
        raise Refusal(
            f"The hosts of {name} are deployed together, and this run leaves out "
            f"{', '.join(absent)}. Put them under the group gpu, and in any --limit."
        )
    if len(names) == 1:
        return ALONE
    members = [{"name": each, "address": _address(each, hostvars[each])} for each in names]
    if len({member["address"] for member in members}) < len(members):
        raise Refusal(f"Hosts of {name} share an address. Set glmserve_group_address for each.")
    return {"members": members, "rank": names.index(host)}


def _address(host: str, variables: Variables) -> str:
    given = variables.get("glmserve_group_address") or variables.get("ansible_host") or host
    try:
        address = IPv4Address(str(given).strip())
    except ValueError:
        address = None
    if not address or address.is_loopback:
        raise Refusal(
            f"The group's other hosts need an IPv4 address for {host}, and {given!r} is none that "
            "they can use. Set glmserve_group_address for it."
        )
    return str(address)


def require_agreement(members: Sequence[Variables], shared: Sequence[Variables]) -> None:
    """`shared` has, for each member, the parts that all must have alike."""
    for member, parts in zip(members, shared, strict=True):
        for part, ours in shared[0].items():
            if parts[part] != ours:
                raise Refusal(
                    f"A group's hosts need the same {part}, but {members[0]['name']} has {ours} "
                    f"and {member['name']} has {parts[part]}. Give them the same variables, and "
                    "the same model files: for the Hub, a commit as the profile's revision."
                )


def agreeing_followers(
    members: Sequence[Variables], shared: Variables, reports: Sequence[Variables]
) -> list[dict[str, Any]]:
    """Each follower with its release, if it has the same `shared` parts as the leader."""
    require_agreement(members, [shared, *(report["shared"] for report in reports)])
    followers = members[1:]
    return [
        {**follower, "port": report["shared"]["port"], "release": report["release"]}
        for follower, report in zip(followers, reports, strict=True)
    ]
