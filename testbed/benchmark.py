"""`python -m testbed.benchmark`: what a rerun and a redeploy cost, beside their floors."""

import argparse
import statistics
import threading
import time
from collections.abc import Callable

import yaml

from .builds import changed_plugin
from .container import Container
from .observe import http_client, status
from .site import Site

POLL_SECONDS = 0.1
FOLDERS = ("/opt/glmserve/envs/", "/opt/glmserve", "/var/cache/glmserve", "/var/lib/glmserve")


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def with_downtime(host: Container, action: Callable[[], object]) -> tuple[float, float]:
    """Return an action's seconds, and for how many of them a client saw no healthy server."""
    client, done, refused = http_client(host), threading.Event(), []

    def poll() -> None:
        while not done.wait(POLL_SECONDS):
            if client.get("/health").status_code != 200:
                refused.append(time.monotonic())

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        seconds = timed(action)
    finally:
        done.set()
        poller.join()
    return seconds, refused[-1] - refused[0] + POLL_SECONDS


def megabytes(host: Container) -> float:
    return int(host.run("du", "-sck", *FOLDERS).splitlines()[-1].split()[0]) * 1024 / 1e6


def no_op_playbook(site: Site) -> str:
    play = {"hosts": "gpu", "become": True, "gather_facts": False}
    play |= {"vars": {"ansible_pipelining": True}, "tasks": [{"ping": None}] * 100}
    path = site.folder / "no_op.yml"
    path.write_text(yaml.safe_dump([play]))
    return str(path)


def one_round(site: Site) -> dict[str, float]:
    host = site.containers[0]
    rerun, no_ops = timed(site.play), timed(lambda: site.play(no_op_playbook(site)))
    restart = timed(lambda: host.run("systemctl", "restart", "vllm"))
    size = megabytes(host)
    site.configure(sparse_backend_source=str(changed_plugin(site)))
    redeploy, downtime = with_downtime(host, site.play)
    phases = {phase["name"]: phase["seconds"] for phase in status(host)["deployment"]["phases"]}
    return {
        "unchanged rerun, s": rerun,
        "100 no-op tasks, s": no_ops,
        "rerun / no-op tasks": rerun / no_ops,
        "systemctl restart vllm, s": restart,
        "plugin redeploy, s": redeploy,
        **{f"  {name}, s": seconds for name, seconds in phases.items()},
        "redeploy - restart, s": redeploy - restart,
        "downtime, s": downtime,
        "downtime - restart, s": downtime - restart,
        "disk added, MB": megabytes(host) - size,
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m testbed.benchmark")
    parser.add_argument("--rounds", type=int, default=3)
    count = parser.parse_args().rounds
    site = Site("benchmark").create()
    try:
        site.configure(vllm_service_spare_releases=count)  # pruning would hide what is added
        site.play()
        rounds = [one_round(site) for _ in range(count)]
    finally:
        site.remove()
    print(f"{'':32}{'median':>8}  each round")
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        each = "".join(f"{value:8.2f}" for value in values)
        print(f"{name:32}{statistics.median(values):8.2f}{each}")


if __name__ == "__main__":
    main()
