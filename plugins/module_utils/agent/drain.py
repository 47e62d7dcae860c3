"""Stopping the service once the requests in flight have been answered."""

import re
import time
from pathlib import Path

from ..common import client, paths
from ..common.commands import wait_until
from ..common.jobs import Progress
from . import door, service

IDLE_SECONDS = 10  # a request may take this long to be tokenized and reach the engine
CONNECTED = "03"
IN_THE_ENGINE = re.compile(r"^vllm:num_requests_(?:running|waiting)\{.*\} (?!0\.0$)", re.MULTILINE)


def take_down(progress: Progress, drain_timeout: float, prefix: str = "") -> None:
    door.close()
    progress.enter(f"{prefix}drain")
    drain(drain_timeout)
    progress.enter(f"{prefix}stop")
    service.stop()


def drain(seconds: float) -> None:
    """A client that stalls holds nothing up, be it sending or reading.

    nginx connects to vLLM only when an upload is whole, and the engine finishes an answer whether
    or not anyone reads it.
    """
    busy_at = time.monotonic()

    def is_drained() -> bool:
        nonlocal busy_at
        if not _connections():
            return True
        if IN_THE_ENGINE.search(client.engine().get("/metrics") or ""):
            busy_at = time.monotonic()
        return time.monotonic() - busy_at > IDLE_SECONDS

    wait_until(is_drained, seconds, interval=0.25)


def _connections() -> int:
    sockets = (line.split() for line in Path("/proc/net/unix").read_bytes().splitlines())
    wanted = [CONNECTED.encode(), bytes(paths.SOCKET)]
    return sum(fields[5:8:2] == wanted for fields in sockets)
