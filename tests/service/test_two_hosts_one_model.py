"""One model on two containers, each a pipeline stage. The tests share them, and run in order."""

import os
import re
import signal
import socket

import pytest

from testbed import builds
from testbed.observe import (
    answers_rightly,
    server_log,
    server_pid,
    status,
    wait_for,
    wait_until_serving,
)
from testbed.site import Site

pytestmark = [pytest.mark.server, pytest.mark.slow, pytest.mark.two_hosts]

ON_THE_FOLLOWER = "import socket\nif '-pair2-' in socket.gethostname():\n    exec({!r})"
CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], sys.argv[2]), 5)"


@pytest.fixture(scope="module")
def site():
    site = Site("pair").create("bookworm", "bookworm")
    site.configure(glmserve_group="gpu")
    site.play()
    yield site
    site.remove()


def pids(site):
    return [server_pid(host) for host in site.containers]


def loaded(site):
    return [status(host)["loaded_release"] for host in site.containers]


def wait_for_a_new_start(site, before):
    leader = site.containers[0]
    wait_for(lambda: server_pid(leader) not in (before[0], "0"))
    wait_until_serving(leader)
    assert answers_rightly(site, leader)


def test_both_hosts_serve_and_a_rerun_changes_nothing(site):
    leader, follower = site.containers
    assert answers_rightly(site, leader)
    assert "Worker_PP0" in server_log(leader) and "Worker_PP1" not in server_log(leader)
    assert "Worker_PP1" in server_log(follower)
    report = status(follower)
    assert (report["health"], report["leader"]["name"]) == ("following", leader.name)
    assert status(leader)["followers"][0]["release"] == report["release"]

    before = pids(site)
    assert site.play().count("changed=0") == 3  # localhost too
    assert "leaves out pair2" in site.play("site.yml", "--limit=pair1", fails=True)
    assert pids(site) == before


def test_only_the_groups_hosts_reach_its_ports(site):
    for host, other in (site.containers, site.containers[::-1]):
        listening = re.findall(r"^\S+ +\d+ +\d+ +(\S+):(\d+)", host.run("ss", "-Hltn"), re.M)
        ports = {port for at, port in listening if not at.startswith(("127.", "[::1]"))}
        internal = ports - {"22", "8000"}
        assert "29501" in internal and len(internal) > 2
        for port in internal:
            with pytest.raises(TimeoutError):
                socket.create_connection((host.address, int(port)), 0.5)
        other.run("python3", "-c", CONNECT, host.address, "29501")
    assert answers_rightly(site, site.containers[0])


def test_a_build_and_a_rollback_reach_both_hosts(site):
    first, build = loaded(site), builds.changed_plugin(site)
    site.play(sparse_backend_source=str(build), vllm_service_spare_releases=0)
    for host in site.containers:
        assert f"this is build {build.name}" in server_log(host)
    site.play("playbooks/rollback.yml")
    assert loaded(site) == first == [status(host)["release"] for host in site.containers]
    assert answers_rightly(site, site.containers[0])


def test_a_repair_on_the_follower_restarts_the_group(site):
    before = pids(site)
    site.containers[1].run("truncate", "--size=0", "/opt/glmserve/current/serve.yaml")
    site.play()
    assert not set(pids(site)) & set(before)
    assert answers_rightly(site, site.containers[0])


def test_a_build_that_a_follower_cannot_import_touches_neither_host(site):
    before = pids(site)
    build = builds.changed_plugin(site, ON_THE_FOLLOWER.format(builds.FAILS_TO_IMPORT))
    output = site.play(fails=True, sparse_backend_source=str(build))
    assert "pair2: ModuleNotFoundError" in output
    assert pids(site) == before


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (builds.CRASHES_AT_START, r"pair2: +RuntimeError: this build crashes"),
        (builds.ANSWERS_WRONGLY, "did not pass the gate"),
    ],
    ids=["crash", "wrong answers"],
)
def test_a_fault_on_the_follower_alone_rolls_both_back(site, fault, message):
    before, build = loaded(site), builds.changed_plugin(site, ON_THE_FOLLOWER.format(fault))
    output = site.play(fails=True, sparse_backend_source=str(build))
    assert re.search(message, output) and "is back" in output
    assert loaded(site) == before
    assert answers_rightly(site, site.containers[0])


def test_the_group_comes_back_after_a_followers_crash_and_power_cut(site):
    follower, before = site.containers[1], pids(site)
    follower.run("pkill", "-KILL", "-f", "^VLLM::Worker")
    wait_for_a_new_start(site, before)
    before = pids(site)
    follower.power_cycle()
    wait_for_a_new_start(site, before)


def test_the_group_comes_back_after_its_hosts_lost_sight_of_each_other(site):
    leader, follower = site.containers
    before = pids(site)
    follower.run("ip", "route", "add", "blackhole", leader.address)
    wait_for(lambda: status(follower)["health"] == "waiting for its leader")
    wait_for(lambda: "pair2 does not answer" in server_log(leader))
    follower.run("ip", "route", "delete", "blackhole", leader.address)
    wait_for_a_new_start(site, before)


def test_a_leaders_power_cut_during_a_trial_returns_both_to_the_proved_release(site):
    leader, follower = site.containers
    before = loaded(site)
    play = site.start(sparse_backend_source=str(builds.changed_plugin(site)))
    wait_for(lambda: status(follower)["loaded_release"] != before[1])
    os.killpg(play.pid, signal.SIGKILL)
    leader.power_cycle()
    wait_until_serving(leader)
    assert loaded(site) == before
    assert answers_rightly(site, leader)


def test_hosts_leave_the_group_and_join_it_again(site):
    leader, follower = site.containers
    site.play(glmserve_group="")
    assert answers_rightly(site, leader) and answers_rightly(site, follower)
    assert ":29501" not in follower.run("ss", "-ltn")

    assert "has an endpoint of its own" in site.play(fails=True)
    assert answers_rightly(site, follower)
    follower.run("systemctl", "disable", "--now", "vllm")
    site.play()
    assert answers_rightly(site, leader)
    assert status(follower)["health"] == "following"


def test_uninstalling_leaves_nothing_running(site):
    site.play("playbooks/uninstall.yml")
    for host in site.containers:
        assert ":29501" not in host.run("ss", "-ltn")
        assert "glmserve" not in host.run("ls", "/etc/systemd/system")
        assert host.run("pgrep", "-f", "vllm|VLLM|glmserve", check=False) == ""
