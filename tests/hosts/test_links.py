"""Advice on a host's wiring, and which stored result a release gets."""

import json
import random

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common import paths
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.links import topology, tuning
from ansible_collections.glmserve.deploy.plugins.module_utils.links.advice import advice
from ansible_collections.glmserve.deploy.plugins.modules.python_env import system_packages

from testbed import topologies
from testbed.specs import spec_for
from testbed.topologies import wired

PEER_ALL_REDUCE = "SPARSE_BACKEND_PEER_ALL_REDUCE"
WINNER = {"NCCL_P2P_LEVEL": "SYS", "NCCL_MIN_NCHANNELS": "8", PEER_ALL_REDUCE: "1"}


def places(machine):
    return topology.places(machine, machine.gpus)


def advised(root, wiring):
    machine = wired(root, wiring)
    return advice(machine, places(machine))


@pytest.mark.parametrize(
    "wiring", [topologies.one_socket_with_switches, topologies.one_socket_without_switches]
)
def test_a_sound_host_gets_no_advice(tmp_path, wiring):
    assert advised(tmp_path, wiring()) == []


def test_acs_and_a_second_socket_are_named(tmp_path):
    acs, sockets = advised(tmp_path, topologies.two_sockets_with_switches())
    assert acs.startswith("GPUs 0, 1, 2, 3, 4, 5, 6, 7: ACS forces their traffic")
    assert "disable_acs_redir=0000:10:01.1;0000:12:00.0;0000:12:01.0;0000:70:01.1;" in acs
    assert sockets.startswith("GPUs 0, 1, 2, 3 and GPUs 4, 5, 6, 7 are on different sockets")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"widths": {5: 8}}, "GPU 5: the link is ×8, of ×16"),
        ({"generations": (4, 5)}, "the link is PCIe 4, and the card can do PCIe 5"),
        ({"iommu": "DMA-FQ"}, "Boot with iommu=pt"),
    ],
)
def test_a_degraded_link_is_named(tmp_path, change, named):
    wiring = topologies.one_socket_with_switches()
    vars(wiring).update(change)
    (line,) = advised(tmp_path, wiring)
    assert named in line


def test_a_narrow_link_above_a_switch_is_named(tmp_path):
    wiring = topologies.two_sockets_with_switches()
    wiring.slots[2].width = 4  # as that host's firmware had it
    assert advised(tmp_path, wiring)[0].startswith(
        "GPUs 4, 5: the link above their switch 0000:81:00.0 is ×4, of ×16"
    )


def test_numactl_is_installed_where_workers_can_be_bound(tmp_path):
    one = wired(tmp_path / "one", topologies.one_socket_with_switches())
    two = wired(tmp_path / "two", topologies.two_sockets_with_switches())
    assert "numactl" in system_packages(spec_for(), two)
    assert "numactl" not in system_packages(spec_for(), one)
    two.path("/usr/bin/numactl").unlink()
    assert advice(two, places(two))[-1].endswith("Install numactl.")


def test_other_orders_follow_the_wiring(tmp_path):
    gpus = places(wired(tmp_path / "two", topologies.two_sockets_with_switches()))
    assert topology.other_orders(gpus) == ["0,4,1,5,2,6,3,7"]
    assert topology.other_orders([gpus[n] for n in (0, 4, 5, 1)]) == ["0,1,4,5", "0,4,1,5"]
    flat = places(wired(tmp_path / "flat", topologies.one_socket_without_switches()))
    assert topology.other_orders(flat) == []


def test_any_configuration_space_is_read_to_an_end():
    chance = random.Random(0)
    found = {
        topology.redirects(chance.randbytes(chance.choice([0, 64, 259, 4096]))) for _ in range(500)
    }
    assert found <= {True, False} and not topology.redirects(b"\xff" * 4096)


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """Makes a Tuning, whose stand-in for the tuner answers with `result`."""
    monkeypatch.setattr(paths, "RECORDS", tmp_path)
    monkeypatch.setattr(paths, "LINK_TUNING", tmp_path / "links.json")
    monkeypatch.setattr(tuning.devices, "create_device_nodes", lambda: None)
    machine = wired(tmp_path / "host", topologies.two_sockets_with_switches())
    (tmp_path / "config.json").write_text('{"hidden_size": 6144}')
    (tmp_path / "lib/python3.12/site-packages/vllm-0.36.0.dist-info").mkdir(parents=True)

    def make(users=None, result=None, flags=None, **settings):
        spec = spec_for(vllm_service_flags={"tp": 8} | (flags or {}), **settings)
        made = tuning.Tuning(machine, spec, tmp_path, tmp_path, {}, users or {})
        rows = [{"name": "defaults", "microseconds": [48, 5210.4], "verdict": ""}]
        rows += [{"name": "8 channels", "microseconds": [], "verdict": "out: it hung"}]
        answer = {"environment": WINNER, "defaults_work": True, "tokens": [2, 8192], "rows": rows}
        answer |= {"margin": 0.05, "seconds": 90} | (result or {})
        made._run_tuner = lambda: f"a warning\n{json.dumps(answer)}"
        return made

    return make


def test_the_table_has_the_wiring_the_advice_and_each_candidate(tuned):
    tuned().measure()
    lines = tuning.stored_table()
    assert "4    0000:83:00.0  5 ×16  0000:81:00.0  1       1          passthrough" in lines
    assert sum(line.startswith("! ") for line in lines) == 2
    assert lines[-5:-2] == [
        "µs to sum tokens:     2     8192",
        "defaults           48.0  5,210.4",
        "8 channels                        out: it hung",
    ]
    assert lines[-1].startswith("Chosen: NCCL_P2P_LEVEL=SYS ")


def test_the_users_settings_win_over_the_winner(tuned):
    tuned().measure()
    assert tuned({"NCCL_DEBUG": "INFO"}).environment == WINNER
    assert "NCCL_P2P_LEVEL" not in tuned({"NCCL_P2P_DISABLE": "0"}).environment
    assert PEER_ALL_REDUCE not in tuned(flags={"disable-custom-all-reduce": True}).environment
    arguments = tuned({"TOKEN": "secret"}, vllm_service_p2p=False).arguments()
    assert {"--no-peers", "--disable-custom-all-reduce", "NCCL_P2P_LEVEL"} <= set(arguments)
    assert "secret" not in " ".join(arguments)


def test_a_result_holds_only_for_what_it_was_measured_on(tuned, tmp_path):
    tuned().measure()
    assert tuned().is_current
    assert tuned(flags={"tp": 4}).environment == {}
    (tmp_path / "lib/python3.12/site-packages/nvidia_nccl_cu13-2.31.0.dist-info").mkdir()
    assert tuned().environment == {}


def test_an_outdated_way_around_wrong_sums_stays(tuned):
    way_around = {"NCCL_P2P_DISABLE": "1", PEER_ALL_REDUCE: "0"}
    found = {"environment": way_around | {"NCCL_MIN_NCHANNELS": "8"}, "defaults_work": False}
    tuned(result=found).measure()
    assert tuned(flags={"tp": 4}).environment == way_around


def test_with_no_winner_nothing_is_stored(tuned):
    with pytest.raises(Refusal, match=r"(?s)No settings gave correct sums.*out: it hung"):
        tuned(result={"environment": None}).measure()
    assert tuning.stored_table() == []


def test_one_rank_and_a_group_are_not_tuned():
    pair = [{"name": "a", "address": "10.0.0.1"}, {"name": "b", "address": "10.0.0.2"}]
    two_ranks = {"vllm_service_flags": {"tp": 2}}
    assert spec_for(**two_ranks).link_tuning.mode == "once"
    assert spec_for().link_tuning.mode == "never"
    assert spec_for(group={"members": pair, "rank": 0}, **two_ranks).link_tuning.mode == "never"
