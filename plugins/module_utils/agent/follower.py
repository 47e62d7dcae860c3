"""A group's other hosts. systemd starts `obey` for each connection from the leader."""

import select
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..common import paths
from ..common.commands import unit_property
from ..common.records import locked
from ..common.refusal import Refusal
from . import command, service
from .integrity import require_intact
from .link import Link
from .release import Release, make_current, prune, stored
from .staging import stage


def obey() -> None:
    connection = socket.socket(fileno=sys.stdin.fileno())
    caller, link = connection.getpeername()[0], Link(connection)
    problem = ""
    try:
        message = link.receive()
        release = _led_by(caller, message["release"])
        if message["order"] == "run":
            # The leader's former self keeps the lock until its connection is known to be dead.
            with locked(paths.RELEASES):
                _run(release, link)
        elif message["order"] == "keep":
            paths.PROVED_UNIT.unlink(missing_ok=True)  # from a time when the host served alone
            make_current(release)
            command.link_to(release.agent)
            prune(message["spare"], keeping=Release(message["previous"]))
        elif release != Release.linked(paths.CURRENT):
            stage(release)
        else:
            require_intact(release)
    except (Refusal, OSError) as error:
        problem = str(error)
    with suppress(OSError):  # the leader may be gone
        link.send(problem=problem)


def _led_by(caller: str, release_id: str) -> Release:
    release = Release(release_id)
    if release not in stored() or release.leader.get("address") != caller:
        raise Refusal(f"It has no release {release_id} to run for {caller}. Run the site playbook.")
    return release


def _run(release: Release, link: Link) -> None:
    """Run vLLM until the leader hangs up. If it ends by itself, refuse with the reason."""
    began = time.time()
    service.stop()
    service.load_on_trial(release)
    with suppress(Refusal):  # the journal says why
        service.start(release)
        process = Path("/proc", unit_property(service.UNIT, "MainPID"))
        with suppress(OSError):  # a leader that is gone shows below
            link.send(problem="")
        while process.exists():
            if select.select([link], [], [], 0.5)[0]:
                service.stop()
                return
    raise Refusal(f"From its journal:\n{service.journal_since(began)}\nIts vLLM has ended.")
