"""What a client and an operator see of a deployed container."""

import json
import ssl
import time
from collections.abc import Callable
from typing import Any

import openai

from .container import Container
from .site import Site


def trust(container: Container) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=container.run("cat", "/etc/glmserve/tls.crt"))


def http_client(container: Container) -> openai.DefaultHttpxClient:
    """A client without a key, which trusts only the gateway's certificate."""
    return openai.DefaultHttpxClient(
        base_url=f"https://{container.address}:8000", verify=trust(container), trust_env=False
    )


def api_key(container: Container) -> str:
    return container.run("cat", "/etc/glmserve/api_key")


def openai_client(container: Container, key: str | None = None) -> openai.OpenAI:
    http = http_client(container)
    return openai.OpenAI(
        base_url=http.base_url.join("/v1"),
        api_key=key or api_key(container),
        http_client=http,
        max_retries=0,
    )


def answers_rightly(site: Site, container: Container, key: str | None = None) -> bool:
    expected = site.expected[0]
    served = openai_client(container, key).completions.create(
        model="tiny", prompt=expected["prompt"], max_tokens=expected["max_tokens"], temperature=0
    )
    return served.choices[0].text == expected["text"]


def status(container: Container) -> dict[str, Any]:
    return json.loads(container.run("glmserve", "status"))


def metric(container: Container, name: str) -> float | None:
    """One of the deployment's own. A running deployment has no outcome to report."""
    line = container.run("grep", f"^glmserve_{name} ", "/run/glmserve/metrics.prom", check=False)
    return float(line.split()[1]) if line else None


def server_pid(container: Container) -> str:
    return container.run("systemctl", "show", "--value", "--property=MainPID", "vllm")


def server_log(container: Container) -> str:
    """The journal of the process that is running now."""
    run_id = container.run("systemctl", "show", "--value", "--property=InvocationID", "vllm")
    return container.run("journalctl", "--output=cat", f"_SYSTEMD_INVOCATION_ID={run_id}")


def wait_for(condition: Callable[[], object], seconds: float = 900, interval: float = 2) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(interval)


def wait_until_serving(container: Container) -> None:
    def is_settled() -> bool:
        now = status(container)
        return now["health"] == "serving" and now["deployment"].get("outcome") != "interrupted"

    wait_for(is_settled)
