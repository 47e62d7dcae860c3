"""The way from the gateway to vLLM, which leads only to a process that has passed its gate.

nginx sends clients to DOOR, a hard link to one process's socket. The next process makes a socket
of its own, so after a crash, a restart or a boot the door leads nowhere, and clients get 503.
Nothing has to remember to close it.
"""

import os
from contextlib import suppress
from pathlib import Path

from ..common import paths

CANDIDATE, PROVED, DOOR = "candidate.sock", "proved.sock", "door.sock"


def _path(name: str) -> Path:
    return paths.SOCKET.with_name(name)


def _link(socket: Path, name: str) -> None:
    _path(name).unlink(missing_ok=True)
    os.link(socket, _path(name), follow_symlinks=False)


def _leads_to_running_process(name: str) -> bool:
    with suppress(OSError):
        return _path(name).samefile(paths.SOCKET)
    return False


def pin_candidate() -> Path:
    """The running process's socket, under a name that no later process will answer at."""
    _link(paths.SOCKET, CANDIDATE)
    return _path(CANDIDATE)


def admit_candidate() -> None:
    _path(CANDIDATE).replace(_path(PROVED))
    reopen()


def reopen() -> None:
    """Safe at any time: it opens only to the process that was admitted."""
    if is_proved() and not is_open():
        _link(_path(PROVED), DOOR)


def close() -> None:
    """Requests in flight go on."""
    _path(DOOR).unlink(missing_ok=True)


def is_proved() -> bool:
    return _leads_to_running_process(PROVED)


def is_open() -> bool:
    return _leads_to_running_process(DOOR)
