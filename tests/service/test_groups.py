"""How an inventory becomes a group."""

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.preflight import network
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.groups import (
    agreeing_followers,
    membership,
)

from testbed.machine import Machine

MEMBERS = [{"name": "a", "address": "10.0.0.1"}, {"name": "10.0.0.2", "address": "10.0.0.2"}]
ADDRESSES = """\
lo               UNKNOWN        127.0.0.1/8
eth0@if7         UP             10.0.0.1/24 10.0.0.9/24
ib0              UP             192.168.5.1/24
"""


def variables(host="a", play=("a", "10.0.0.2", "c"), **changes):
    hostvars = {
        "a": {"glmserve_group": "pair", "ansible_host": "10.0.0.1"} | changes,
        "10.0.0.2": {"glmserve_group": "pair"},
        "c": {},
    }
    return {
        "inventory_hostname": host,
        "hostvars": hostvars,
        "groups": {"gpu": list(hostvars), "pair": ["a", "10.0.0.2"], "one": ["a"], "other": ["c"]},
        "ansible_play_hosts_all": play,
    }


def test_ranks_follow_the_inventorys_order():
    assert membership(variables("a")) == {"members": MEMBERS, "rank": 0}
    assert membership(variables("10.0.0.2")) == {"members": MEMBERS, "rank": 1}


def test_a_host_without_a_group_or_without_company_serves_alone():
    alone = {"members": [], "rank": 0}
    assert membership(variables("c")) == membership(variables(glmserve_group="one")) == alone


def test_a_groups_own_address_wins_over_the_one_for_ssh():
    group = membership(variables(glmserve_group_address=" 192.168.5.1 "))
    assert group["members"][0]["address"] == "192.168.5.1"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"glmserve_group": "Pairs"}, "Did you mean pair"),
        ({"glmserve_group": ["a", "c"]}, "no group of that name"),
        ({"glmserve_group": "other"}, "is not in that group"),
        ({"glmserve_group": "gpu"}, "10.0.0.2, c in the group gpu must have"),
        ({"play": ["a"]}, "leaves out 10.0.0.2"),
        ({"ansible_host": "a.example.com"}, "Set glmserve_group_address"),
        ({"ansible_host": "127.0.0.1"}, "Set glmserve_group_address"),
        ({"ansible_host": "10.0.0.2"}, "share an address"),
    ],
)
def test_an_unsound_group_is_refused(changes, message):
    with pytest.raises(Refusal, match=message):
        membership(variables(**changes))


def test_hosts_with_different_weights_do_not_become_one_model():
    shared = {"model": "glm-1", "port": 29501}
    (follower,) = agreeing_followers(MEMBERS, shared, [{"release": "r", "shared": shared}])
    assert follower == MEMBERS[1] | {"release": "r", "port": 29501}
    with pytest.raises(Refusal, match=r"same model, but a has glm-1 and 10\.0\.0\.2 has glm-2"):
        agreeing_followers(
            MEMBERS, shared, [{"release": "r", "shared": shared | {"model": "glm-2"}}]
        )


def test_preflight_wants_an_interfaces_first_address_and_a_working_filter(tmp_path):
    machine = Machine(tmp_path, answers={"ip": ADDRESSES})
    assert network.interfaces(machine) == {"10.0.0.1": "eth0", "192.168.5.1": "ib0"}
    assert list(network.check_group(machine, "192.168.5.1")) == []
    machine.answers["systemd-run"] = ""  # the datagram got through
    address, unfiltered = network.check_group(machine, "10.0.0.9")
    assert "10.0.0.1 (eth0), 192.168.5.1 (ib0)" in address
    assert "cannot filter" in unfiltered
