"""Clients get answers only from a process that has passed its gate, however it was started."""

import threading
from contextlib import contextmanager, suppress

import openai
import pytest

from testbed import builds
from testbed.builds import new_build
from testbed.observe import (
    answers_rightly,
    openai_client,
    server_log,
    server_pid,
    status,
    wait_for,
    wait_until_serving,
)

DROP_IN = "/run/systemd/system/vllm.service.d/refuse.conf"


@contextmanager
def never_answered_wrongly(site, host):
    """A client keeps asking. It may be refused."""
    client, expected = openai_client(host).with_options(timeout=60), site.expected[0]
    request = {key: expected[key] for key in ("prompt", "max_tokens")}
    done, texts = threading.Event(), set()

    def keep_asking():
        while not done.wait(0.5):
            with suppress(openai.InternalServerError, openai.APIConnectionError):
                answer = client.completions.create(model="tiny", temperature=0, **request)
                texts.add(answer.choices[0].text)

    asker = threading.Thread(target=keep_asking)
    asker.start()
    try:
        yield
    finally:
        done.set()
        asker.join()
    assert texts <= {expected["text"]}


def assert_closed(site, host, reason):
    now = status(host)
    assert (now["health"], now["clients_get_answers"]) == ("closed", False)
    assert reason in now["problem"]
    with pytest.raises(openai.InternalServerError) as refusal:
        answers_rightly(site, host)
    assert refusal.value.status_code == 503


def wait_until_closed(host):
    wait_for(lambda: status(host)["health"] == "closed")


def test_damaged_weights_do_not_start_and_a_rerun_repairs_them(site, host):
    site.play()
    weights = status(host)["model"]["path"] + "/model.gguf"
    with never_answered_wrongly(site, host):
        host.run(
            "dd", "if=/dev/zero", f"of={weights}", "bs=64K", "seek=20", "count=9", "conv=notrunc"
        )
        host.run("kill", "-KILL", server_pid(host))
        wait_until_closed(host)
        assert "model.gguf" in host.run("journalctl", "--unit=vllm", "--lines=20")
        with pytest.raises(openai.InternalServerError):
            answers_rightly(site, host)
        site.play()
    assert answers_rightly(site, host)
    assert "passed its gate" in server_log(host)


@pytest.mark.slow
def test_a_wrong_build_that_cannot_be_stopped_gets_no_clients(site, host):
    site.play()
    proved = status(host)["release"]
    with never_answered_wrongly(site, host):
        play = site.start(**new_build(site, builds.ANSWERS_WRONGLY))
        wait_for(lambda: status(host)["deployment"]["phase"] == "start", interval=0.2)
        host.run("mkdir", "-p", DROP_IN.rpartition("/")[0])
        host.run("tee", DROP_IN, stdin="[Unit]\nRefuseManualStop=yes\n")
        host.run("systemctl", "daemon-reload")
        output = " ".join(play.communicate()[0].split())
        wrong = status(host)["loaded_release"]
        assert wrong != proved == status(host)["release"]
        assert f"Release {wrong} stays loaded for inspection, and clients get 503" in output
        assert_closed(site, host, "did not pass the gate")
        assert "clients get 503" in " ".join(site.play(fails=True).split())

        host.run("rm", DROP_IN)
        host.run("systemctl", "daemon-reload")
        site.play()
    assert status(host)["loaded_release"] == proved


@pytest.mark.slow
def test_a_release_that_has_gone_wrong_stays_closed_after_every_kind_of_start(site, host):
    fragile = new_build(site, builds.ANSWERS_WRONGLY_LATER)
    site.play(**fragile)
    with never_answered_wrongly(site, host):
        host.run("touch", builds.FAULT_SWITCH)
        host.run("systemctl", "restart", "vllm")
        assert_closed(site, host, "did not pass the gate")

        assert "failed too" in site.play(fails=True, **new_build(site, builds.ANSWERS_WRONGLY))
        host.power_cycle()
        wait_until_closed(host)
        assert_closed(site, host, "did not pass the gate")

        host.run("rm", builds.FAULT_SWITCH)
        pid = server_pid(host)
        host.run("kill", "-KILL", pid)
        wait_until_serving(host)
    assert server_pid(host) != pid
    site.configure(**fragile)


@pytest.mark.slow
def test_no_rollback_goes_to_a_release_that_has_lost_its_manifest(site, host):
    if not status(host)["previous_release"]:
        site.play(**new_build(site))
    manifest, pid = "/opt/glmserve/previous/manifest.json", server_pid(host)
    host.run("cp", manifest, "/srv/manifest.json")
    for emptied in ("", "{}"):
        host.run("tee", manifest, stdin=emptied)
        assert "may not start" in site.play("playbooks/rollback.yml", fails=True)
    host.run("cp", "/srv/manifest.json", manifest)
    assert server_pid(host) == pid
