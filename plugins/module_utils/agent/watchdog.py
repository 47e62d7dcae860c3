"""Restarts an engine that makes no progress, and finishes a deployment that was cut short."""

import threading
import time
from contextlib import suppress

from ..common import client, paths
from ..common.records import read_record
from ..common.refusal import Refusal
from ..common.system import run
from . import deployments, metrics, service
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
        deployments.is_running() or _orphaned() or service.follows()
    )


def _orphaned() -> Release | None:
    """The release to return to, if a reboot or a kill ended the last deployment."""
    return startable(paths.CURRENT) if deployments.last().get("outcome") == "interrupted" else None


def watch() -> None:
    threading.Thread(target=metrics.publish_forever, daemon=True).start()
    while True:
        timeout = read_record(paths.SETTINGS)["stall_timeout"]
        if proved := _orphaned():
            print(f"A deployment was interrupted. Returning to release {proved.id}.", flush=True)
            deployments.launch(proved)
        elif not _is_watched():
            time.sleep(5)
        elif is_stalled(timeout):
            print(f"The engine has made no progress for {timeout} s. Restarting it.", flush=True)
            run("systemctl", "try-restart", "--no-block", service.UNIT)
            metrics.note_stall()
