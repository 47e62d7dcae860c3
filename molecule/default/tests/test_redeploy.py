import http.client
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from testbed import builds
from testbed.builds import new_build
from testbed.observe import (
    answers_rightly,
    api_key,
    metric,
    openai_client,
    server_log,
    server_pid,
    status,
    trust,
    wait_for,
    wait_until_serving,
)

AWKWARD = "two  words \"double\" 'single' %n 100% $HOME ${HOME} `id` \\n # é 😀\nnext line\\\n "


def wait_for_phase(play, phase):
    """Read a running playbook's output until the operator is shown the phase."""
    seen = ""
    for line in play.stdout:
        seen += line
        if f"] {phase} (" in line:
            return
    raise AssertionError(f"No phase {phase} in:\n{seen}")


def stream_until_refused(host, play):
    """Keep one stream in flight. Return the length of each, and the refusal."""
    client, lengths = openai_client(host), []
    while play.poll() is None:
        try:
            stream = client.completions.create(
                model="tiny",
                prompt="a",
                max_tokens=200,
                stream=True,
                stream_options={"include_usage": True},
                extra_body={"ignore_eos": True},
            )
        except openai.InternalServerError as refusal:
            return lengths, refusal.response
        lengths.append(list(stream)[-1].usage.completion_tokens)
    raise AssertionError("The gateway never closed.")


def stalled_upload(host):
    """A request that lacks its last byte."""
    connection = http.client.HTTPSConnection(host.address, 8000, context=trust(host))
    headers = {"x-api-key": api_key(host), "Content-Length": "15"}
    connection.request("POST", "/v1/completions", b'{"prompt": "a"', headers)
    return connection


def test_a_new_build_is_served_and_streams_in_flight_complete(site, host):
    """Also, to save restarts: a second deployment is refused, values arrive as typed, and a
    stalled upload neither holds the drain nor gets past the closed door."""
    old, build = status(host)["release"], builds.changed_plugin(site)
    site.configure(
        sparse_backend_source=str(build),
        vllm_service_environment={"AWKWARD": AWKWARD},
        vllm_service_flags={"served-model-name": ["tiny", AWKWARD]},
    )
    play = site.start()
    wait_for_phase(play, "stage")
    upload = stalled_upload(host)
    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(stream_until_refused, host, play) for _ in range(2)]
        assert "Another deployment is running" in site.play(fails=True)
        for lengths, refusal in (stream.result() for stream in streams):
            assert set(lengths) == {200}
            assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "10")
    wait_for_phase(play, "start")
    upload.send(b"}")
    assert upload.getresponse().status == 503
    output = play.communicate()[0]
    assert play.returncode == 0, output
    assert f"this is build {build.name}" in server_log(host)
    assert status(host)["previous_release"] == old
    assert f"\0AWKWARD={AWKWARD}\0" in "\0" + host.run("cat", f"/proc/{server_pid(host)}/environ")
    assert [model.id for model in openai_client(host).models.list()] == ["tiny", AWKWARD]


def test_a_build_that_fails_to_import_never_touches_the_service(site, host):
    pid = server_pid(host)
    output = site.play(fails=True, **new_build(site, builds.FAILS_TO_IMPORT))
    assert "a_module_that_is_missing" in output
    assert server_pid(host) == pid

    # With the change taken back, the alert clears.
    wait_for(lambda: metric(host, "last_deployment_success") == 0)
    assert site.changes_nothing()
    wait_for(lambda: metric(host, "last_deployment_success") == 1)
    assert server_pid(host) == pid


@pytest.mark.slow
def test_flags_that_vllm_lacks_never_touch_the_service(site, host):
    pid = server_pid(host)
    flags = {"max-modle-len": 512, "enable-prefix-cachng": False}
    output = site.play(fails=True, vllm_service_flags=flags)
    assert "no flag max-modle-len. Did you mean max-model-len?" in output
    assert "Did you mean enable-prefix-caching?" in output
    output = site.play(fails=True, vllm_service_flags={"tool-call-parser": "glm74"})
    assert "no tool-call-parser glm74. Did you mean glm4" in output
    assert len(status(host)["deployment"]["message"].splitlines()) == 2
    assert server_pid(host) == pid


@pytest.mark.parametrize(
    ("fault", "settings", "report"),
    [
        pytest.param(builds.ANSWERS_WRONGLY, {}, "did not pass the gate", id="wrong"),
        pytest.param(
            builds.CRASHES_AT_START,
            {},
            "this build crashes at start",
            id="crash",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            builds.NEVER_GETS_READY,
            {"vllm_service_start_timeout": 15},
            "not ready within 15 s",
            id="hang",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_bad_build_ends_with_the_old_release_serving(site, host, fault, settings, report):
    before = status(host)
    output = site.play(fails=True, **new_build(site, fault), **settings)
    assert report in output
    assert f"Release {before['release']} is back" in output
    assert answers_rightly(site, host)
    after = status(host)
    for link in ("release", "loaded_release", "previous_release"):
        assert after[link] == before[link]


def test_check_mode_shows_a_change_and_makes_none(site, host):
    def snapshot():
        folders = ["/opt/glmserve", "/etc/glmserve", "/var/lib/glmserve", "/etc/systemd"]
        return server_pid(host), host.run("find", *folders, "-printf", "%p %T@\n")

    before = snapshot()
    changes = {"vllm_service_flags": {"max-num-seqs": 3}, "gateway_port": 8001}
    output = site.play("site.yml", "--check", "--diff", **changes, **new_build(site))
    assert "+max-num-seqs: 3" in output
    assert "+listen 0.0.0.0:8001 ssl;" in output
    assert snapshot() == before


@pytest.mark.slow
def test_rollback_serves_the_previous_release(site, host):
    if not status(host)["previous_release"]:
        assert "no previous release" in site.play("playbooks/rollback.yml", fails=True)
        site.play(**new_build(site))
    before = status(host)
    site.play("playbooks/rollback.yml")
    after = status(host)
    assert after["loaded_release"] == after["release"] == before["previous_release"]
    assert after["previous_release"] == before["release"]


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["stage", "drain", "stop", "start", "prove"])
def test_a_deployment_ends_without_ansible(site, host, phase):
    old = status(host)["release"]
    site.configure(**new_build(site))
    play = site.start()
    wait_for_phase(play, "stage")
    # Some phases last less than one round trip, so they are watched for on the host.
    record = "/var/lib/glmserve/records/deployment.json"
    watch = f"until grep -q '\"{phase}\"' {record}; do sleep 0.05; done"
    host.run("timeout", "900", "sh", "-c", watch)
    os.killpg(play.pid, signal.SIGKILL)
    host.run("pkill", "-KILL", "--uid", "deployer", check=False)  # its SSH session
    play.communicate()
    wait_until_serving(host)
    assert status(host)["previous_release"] == old
    assert site.changes_nothing()


@pytest.mark.slow
@pytest.mark.parametrize("blow", ["power cut", "killed job"])
def test_an_interrupted_cut_over_returns_to_the_proved_release(site, host, blow):
    old = status(host)["release"]
    site.configure(**new_build(site))
    play = site.start()
    wait_for_phase(play, "start")
    os.killpg(play.pid, signal.SIGKILL)
    play.communicate()
    if blow == "power cut":
        host.power_cycle()
    else:
        host.run("systemctl", "kill", "--signal=KILL", "glmserve-deployment-*.scope")
    wait_until_serving(host)
    assert status(host)["loaded_release"] == status(host)["release"] == old
    assert answers_rightly(site, host)
    site.play()
    assert status(host)["previous_release"] == old


@pytest.mark.slow
def test_old_releases_and_their_plugins_are_pruned(site, host):
    site.configure(**new_build(site))
    site.play(vllm_service_spare_releases=0)
    now = status(host)
    assert sorted(now["stored_releases"]) == sorted([now["release"], now["previous_release"]])
    manifests = [
        json.loads(host.run("cat", f"/opt/glmserve/{link}/manifest.json"))
        for link in ("current", "previous")
    ]
    plugins = host.run("sh", "-c", "ls -d /opt/glmserve/plugins/*").split()
    assert set(plugins) == {manifest["plugin"] for manifest in manifests}
