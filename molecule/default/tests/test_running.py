import json
import time
from pathlib import Path

import openai
import pytest

from testbed.observe import (
    answers_rightly,
    openai_client,
    server_log,
    server_pid,
    status,
    wait_for,
    wait_until_serving,
)


def engine_pid(host):
    return host.run("pgrep", "--uid", "glmserve", "--full", "VLLM::EngineCore")


def test_the_answers_are_those_of_transformers(site, host):
    for expected in site.expected:
        request = {key: expected[key] for key in ("prompt", "max_tokens")}
        served = openai_client(host).completions.create(model="tiny", temperature=0, **request)
        assert served.choices[0].text == expected["text"]
    assert "TRITON_MLA_SPARSE" in server_log(host)


def test_llama_cpps_file_scores_a_prompt_beyond_top_k_as_transformers_does(site, host):
    tokens, expected = site.expected_scores["tokens"], site.expected_scores["logprobs"]
    served = openai_client(host).completions.create(
        model="tiny", prompt=tokens, max_tokens=1, extra_body={"prompt_logprobs": 0}
    )
    entries = zip(served.choices[0].prompt_logprobs[1:], tokens[1:], strict=True)
    found = [entry[str(token)]["logprob"] for entry, token in entries]
    assert found == pytest.approx(expected, abs=1e-3)


def test_the_service_is_unprivileged_and_confined(host):
    pid = server_pid(host)
    assert host.run("ps", "-o", "user=", "-p", pid) == "glmserve"
    assert "CapEff:\t0000000000000000" in host.run("cat", f"/proc/{pid}/status")
    assert host.run("readlink", f"/proc/{pid}/ns/net") != host.run("readlink", "/proc/1/ns/net")
    assert "Read-only" in host.run("sh", "-c", "glmserve sandbox touch /opt/x 2>&1", check=False)
    assert host.run("glmserve", "sandbox", "cat", "/etc/glmserve/api_key", check=False) == ""


def test_kernels_compile_inside_the_sandbox(host):
    host.put(Path(__file__).with_name("compile_kernels.py"), "/srv/compile_kernels.py")
    output = host.run(
        *("glmserve", "sandbox", "env", "-u", "TRITON_INTERPRET"),
        *("python", "/srv/compile_kernels.py"),
    )
    assert output.splitlines()[-3:] == ["Python.h: 42", "Triton: ELF", "Humming: ELF"]


def test_an_unchanged_rerun_changes_nothing_and_the_process_stays(site, host):
    pid = server_pid(host)
    assert site.changes_nothing()
    assert server_pid(host) == pid


def test_a_roles_tag_runs_the_deployment_up_to_that_role(site, host):
    pid = server_pid(host)
    output = site.play("site.yml", "--tags=model_store", vllm_service_flags={"max-num-seqs": 3})
    assert "Store the model" in output and "Write the release]" not in output
    assert server_pid(host) == pid


def test_requests_that_would_stop_or_stall_the_engine_get_400(site, host):
    pid, client = server_pid(host), openai_client(host)
    for prompt, fields in [
        ("a", {"logit_bias": dict.fromkeys(map(str, range(1025)), 1)}),
        ("a", {"allowed_token_ids": [5] * 1100}),
        ("a", {"n": 2048}),
        ("a" * (2 << 20), {"truncate_prompt_tokens": 8}),
    ]:
        with pytest.raises(openai.BadRequestError):
            client.completions.create(model="tiny", prompt=prompt, extra_body=fields)
        assert answers_rightly(site, host)
    assert server_pid(host) == pid


def test_status_is_written_as_json(site, host, tmp_path):
    file = tmp_path / "status.json"
    output = site.play("playbooks/status.yml", vllm_service_status_file=str(file))
    report = json.loads(file.read_text())[host.name]
    assert report["health"] == "serving"
    assert report["model"]["name"] == "tiny"
    assert report["endpoint"] == f"https://{host.address}:8000/v1"
    assert report["release"] == Path(host.run("readlink", "/opt/glmserve/current")).name
    assert report["release"] in output


@pytest.mark.slow
def test_a_killed_api_process_leaves_no_worker_and_comes_back(host):
    pid, engine = server_pid(host), engine_pid(host)
    host.run("kill", "-STOP", engine)  # so that it cannot notice, and leave by itself
    host.run("kill", "-KILL", pid)
    wait_for(lambda: server_pid(host) not in (pid, "0"))
    assert host.run("ps", "-o", "pid=", "-p", engine, check=False) == ""


@pytest.mark.slow
def test_the_watchdog_restarts_a_frozen_engine_but_no_busy_or_idle_one(site, host):
    pid = server_pid(host)
    site.play(vllm_service_stall_timeout=20)
    client, busy_until = openai_client(host), time.monotonic() + 45
    while time.monotonic() < busy_until:
        client.completions.create(
            model="tiny", prompt="a", max_tokens=500, n=4, extra_body={"ignore_eos": True}
        )
    time.sleep(45)
    assert server_pid(host) == pid

    host.run("kill", "-STOP", engine_pid(host))
    assert status(host)["health"] == "serving"  # all that /health knows
    wait_for(lambda: server_pid(host) not in (pid, "0"))
    wait_until_serving(host)
    assert "made no progress for 20 s" in host.run("journalctl", "--unit=glmserve-watchdog")
    site.play()
