"""Restarts an engine that makes no progress, and finishes a deployment that was cut short."""

import threading
import time
from contextlib import suppress

from ..common import client, paths
from ..common.commands import run
from ..common.records import read_or_forget
from ..common.refusal import Refusal, explained
from . import deployments, metrics, service
from .cutover import CutOver
from .release import Release, startable

# The cache's use is what moves during a long prefill, when no token has come out yet.
PROGRESS = (
    "vllm:prompt_tokens_total",
    "vllm:generation_tokens_total",
    "vllm:kv_cache_usage_perc",
)


def progress() -> list[str] | None:
    """The figures that move while the engine works, or None if the server is silent."""
    page = client.engine().get("/metrics")
    return [line for line in page.splitlines() if line.startswith(PROGRESS)] if page else None


def is_stalled(timeout: float) -> bool:
    """Watch for up to `timeout` seconds, and say whether nothing moved in all that time.

    A frozen engine reports no requests, just like an idle one. So after half the time it is
    given a request of one token, which an idle engine answers and a busy one may leave queued.
    """
    before = progress()

    def has_moved() -> bool:
        return progress() not in (before, None) or not _is_watched()

    def moves_before(deadline: float) -> bool:
        while time.monotonic() < deadline:
            time.sleep(min(5, timeout / 10))
            if has_moved():
                return True
        return has_moved()

    began = time.monotonic()
    if moves_before(began + timeout / 2):
        return False
    with suppress(Refusal):
        client.engine(timeout / 2).request("/v1/completions", {"prompt": "a", "max_tokens": 1})
        return False
    return not moves_before(began + timeout)


def _is_watched() -> bool:
    """A start has its own time-out, a deployment its own gate, and a follower its leader."""
    return service.state() == "active" and not (
        deployments.JOB.is_running() or _orphaned() or service.follows()
    )


def _orphaned() -> Release | None:
    """The release to return to, if a reboot or a kill ended the last deployment."""
    return (
        startable(paths.CURRENT) if deployments.JOB.last().get("outcome") == "interrupted" else None
    )


def return_to_proved() -> None:
    if proved := _orphaned():
        print(f"A deployment was interrupted. Returning to release {proved.id}.", flush=True)
        CutOver(proved).launch()


def watch() -> None:
    threading.Thread(target=metrics.publish_forever, daemon=True).start()
    while True:
        try:
            _watch_a_while()
        except (Refusal, OSError) as error:
            print(explained(error), flush=True)
            time.sleep(30)


def _watch_a_while() -> None:
    if _orphaned():
        print(run(paths.COMMAND, "return-to-proved"), end="", flush=True)  # no fork beside a thread
    elif not _is_watched():
        time.sleep(5)
    elif not (timeout := read_or_forget(paths.SETTINGS).get("stall_timeout")):
        raise Refusal(f"{paths.SETTINGS} is gone or damaged. Run the site playbook.")
    elif is_stalled(timeout):
        print(f"The engine has made no progress for {timeout} s. Restarting it.", flush=True)
        run("systemctl", "try-restart", "--no-block", service.UNIT)
        metrics.note_stall()
