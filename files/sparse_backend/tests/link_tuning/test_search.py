"""The choice among candidates, with made-up timings."""

import random

import pytest

from sparse_backend.link_tuning import search
from sparse_backend.link_tuning.changes import FLASHINFER_ALL_REDUCE, ON_GPUS, for_host
from sparse_backend.link_tuning.search import Search, Timing
from sparse_backend.patches.peer_all_reduce import PEER_ALL_REDUCE

NO_PEERS = {"NCCL_P2P_DISABLE": "1", PEER_ALL_REDUCE: "0"}


def host(effects):
    """Each variable multiplies the time, or is a problem. A list has one effect for each trial."""

    def measure(environment, limit, thorough):
        time = 50.0
        for name in environment or ["defaults"]:
            effect = effects.get(name, 1)
            effect = effect.pop(0) if isinstance(effect, list) else effect
            if isinstance(effect, str):
                return Timing(problem=effect)
            time *= effect
        return Timing([time, 10 * time])

    return measure


def run(effects, changes=ON_GPUS, **options):
    found = Search(host(effects), 45, **options)
    return found.run(changes), {row.name: row.verdict for row in found.rows}


def test_gains_add_up_and_a_later_change_undoes_what_it_contradicts():
    effects = {"NCCL_P2P_DISABLE": 0.8, "NCCL_P2P_LEVEL": 0.5, FLASHINFER_ALL_REDUCE: 0.8}
    winner, verdicts = run(effects | {"NCCL_PROTO": 1.3, "NCCL_MIN_NCHANNELS": 0.97})
    assert winner == {"NCCL_P2P_LEVEL": "SYS", FLASHINFER_ALL_REDUCE: "1"}
    assert verdicts["8 channels"] == "within the noise"
    assert verdicts["low-latency protocol"] == "slower"
    assert verdicts["FlashInfer's all-reduce, again"] == "kept: 2.50× as fast as defaults"


def test_a_noisy_host_needs_a_larger_gain():
    assert run({"NCCL_P2P_LEVEL": 0.8})[0]
    assert run({"NCCL_P2P_LEVEL": 0.8, "defaults": [1, 1.2]})[0] == {}


def test_noise_alone_seldom_replaces_the_defaults():
    chance = random.Random(1)

    def measure(*_):
        return Timing([size * chance.lognormvariate(0, 0.05) for size in (1, 2, 10, 100)])

    assert sum(bool(Search(measure, 45).run(ON_GPUS)) for _ in range(500)) <= 2


@pytest.mark.parametrize("second", ["1 of 9 sums were wrong", 3])
def test_a_winner_that_fails_or_was_lucky_gives_way_to_the_one_before(second):
    winner, _ = run({"NCCL_P2P_LEVEL": 0.5, FLASHINFER_ALL_REDUCE: [0.5, second]})
    assert winner == {"NCCL_P2P_LEVEL": "SYS"}


@pytest.mark.parametrize("defaults", [["it hung"], [1, "1 of 9 sums were wrong"]])
def test_when_the_defaults_fail_once_nothing_with_peer_access_is_trusted(defaults):
    winner, verdicts = run({"defaults": defaults, "NCCL_P2P_DISABLE": 3, "NCCL_P2P_LEVEL": 0.1})
    assert winner == NO_PEERS
    assert verdicts["vLLM's all-reduce"] == "not tried: the defaults failed"


def test_there_may_be_no_winner():
    assert run({"defaults": "it hung", "NCCL_P2P_DISABLE": "it hung"})[0] is None


def test_the_users_settings_are_left_alone():
    fast = dict.fromkeys(("NCCL_P2P_DISABLE", "NCCL_PROTO", "CUDA_VISIBLE_DEVICES"), 0.5)
    changes = for_host(on_gpus=True, orders=["1,0"])
    assert run(fast, changes)[0]["CUDA_VISIBLE_DEVICES"] == "1,0"
    winner, verdicts = run(
        fast, changes, fixed={"NCCL_PROTO", "CUDA_VISIBLE_DEVICES", PEER_ALL_REDUCE}
    )
    assert winner == {"NCCL_P2P_DISABLE": "1"}
    assert verdicts["order 1,0"] == "not tried: your settings decide CUDA_VISIBLE_DEVICES"
    assert run({FLASHINFER_ALL_REDUCE: 0.1}, peers=False)[0] == {}


def test_even_hangs_cannot_take_it_past_five_minutes(monkeypatch):
    now = [0]
    monkeypatch.setattr(search.time, "monotonic", lambda: now[0])

    def measure(environment, limit, thorough):
        if environment.keys() <= NO_PEERS.keys():
            now[0] += 10
            return Timing([1 if environment else 2])
        now[0] += limit
        return Timing(problem="it hung")

    found = Search(measure, 45)
    assert found.run(for_host(on_gpus=True, orders=["1,0", "2,0"])) == NO_PEERS
    assert now[0] <= 270
    assert found.rows[-2].verdict == "not tried: out of time"
