import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from testbed.observe import (
    answers_rightly,
    api_key,
    http_client,
    openai_client,
    server_log,
    server_pid,
    status,
)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def vllm_routes(host):
    routes = re.findall(r"Route: (/\S*), Methods: (.+)", server_log(host))
    assert len(routes) > 15
    return [(method, path) for path, methods in routes for method in re.findall("[A-Z]+", methods)]


def test_every_route_but_liveness_refuses_a_request_without_the_key(host):
    client = http_client(host)
    for method, path in vllm_routes(host):
        expected = 200 if path == "/health" else 401
        assert client.request(method, path).status_code == expected, (method, path)


def test_the_key_opens_only_inference_routes(host):
    client, headers = http_client(host), bearer(api_key(host))
    for path in ("/invocations", "/version", "/docs", "/v1/load_lora_adapter"):
        assert "gateway does not pass" in client.post(path, headers=headers).text
    for path in ("/metrics", "/-/revision"):
        assert client.get(path, headers=headers).status_code == 401
    assert client.get("/v1/models", headers={"x-api-key": api_key(host)}).status_code == 200


def test_a_key_that_is_nearly_right_is_refused(host):
    key = api_key(host)
    for wrong in (key.upper(), key[:-1], key + "0", host.run("cat", "/etc/glmserve/metrics_key")):
        with pytest.raises(openai.AuthenticationError):
            openai_client(host, wrong).models.list()


def test_a_million_tokens_reach_vllm_and_a_larger_body_gets_413(host):
    client, headers = http_client(host), bearer(api_key(host))
    fits = client.post("/v1/completions", headers=headers, json={"prompt": "\u4e2d\u6587" * 10**6})
    assert fits.status_code == 400
    assert "1024" in fits.text  # vLLM's own refusal, for the tiny model's context
    too_large = client.post("/v1/completions", headers=headers, content=b" " * (33 << 20))
    assert too_large.status_code == 413


def test_a_stream_arrives_while_it_is_generated(host):
    stream = openai_client(host).completions.create(
        model="tiny", prompt="a", max_tokens=1000, stream=True, extra_body={"ignore_eos": True}
    )
    metrics_key = bearer(host.run("cat", "/etc/glmserve/metrics_key"))
    with stream:
        next(stream)
        metrics = http_client(host).get("/metrics", headers=metrics_key).text
    assert re.search(r"^vllm:num_requests_running\S* 1.0$", metrics, re.MULTILINE)


def test_only_ssh_and_the_gateway_listen_also_after_a_boot(host):
    listening = host.run("ss", "--no-header", "--listening", "--numeric", "--tcp", "--udp")
    assert {line.split()[4].rsplit(":", 1)[1] for line in listening.splitlines()} == {"22", "8000"}
    assert host.run("systemctl", "is-enabled", "nginx", check=False) == "disabled"


def test_keys_rotate_without_a_reload_of_the_model_and_stay_secret(site, host):
    site.play()  # an earlier test may have left another release than the inventory's
    pid, generated, own = server_pid(host), api_key(host), secrets.token_urlsafe(24)
    logs = site.play("site.yml", "-vvv", "--diff", gateway_rotate_key=True)
    rotated = api_key(host)
    assert answers_rightly(site, host, rotated)
    site.configure(gateway_api_keys=[own])
    try:
        logs += site.play("site.yml", "-vvv", "--diff")
        assert answers_rightly(site, host, own)
        for old in (generated, rotated):
            with pytest.raises(openai.AuthenticationError):
                answers_rightly(site, host, old)
    finally:
        site.configure(gateway_api_keys=[])
        logs += site.play("site.yml", "-vvv", "--diff")
    assert server_pid(host) == pid
    logs += host.run("journalctl", "--all") + host.run("ps", "axeww")
    for key in (generated, rotated, own, api_key(host), host.run("cat", "/etc/glmserve/gate_key")):
        assert key not in logs


@pytest.mark.slow
def test_the_default_is_plain_http_on_loopback(site, host):
    site.play(gateway_address="127.0.0.1")
    assert status(host)["endpoint"] == "http://127.0.0.1:8000/v1"
    assert status(host)["health"] == "serving"
    assert "0.0.0.0:8000" not in host.run("ss", "-ltn")
    site.play()


@pytest.mark.slow
def test_settings_that_nginx_cannot_use_leave_the_gateway_as_it_was(site, host):
    assert "set gateway_port" in site.play(fails=True, gateway_port=22)
    assert answers_rightly(site, host)
    not_pem = {"gateway_tls_certificate": "/etc/passwd", "gateway_tls_key": "/etc/group"}
    assert "nginx rejects" in site.play(fails=True, **not_pem)
    assert site.changes_nothing()


@pytest.mark.slow
def test_the_users_certificate_is_served(site, host):
    host.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=mine"),
        *("-out", "/srv/my site.crt", "-keyout", "/srv/my site.key"),
    )
    site.play(gateway_tls_certificate="/srv/my site.crt", gateway_tls_key="/srv/my site.key")
    served = host.run("openssl", "s_client", "-connect", "127.0.0.1:8000")
    site.play()
    assert host.run("cat", "/srv/my site.crt") in served


@pytest.mark.slow
def test_an_answer_after_two_minutes_of_silence_arrives(site, host):
    host.run("systemctl", "kill", "--signal=STOP", "vllm")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(answers_rightly, site, host)
        time.sleep(125)
        assert not answer.done()
        host.run("systemctl", "kill", "--signal=CONT", "vllm")
        assert answer.result()
