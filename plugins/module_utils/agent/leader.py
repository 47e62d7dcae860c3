"""A group's first host, which runs the API and has the others do as it does."""

import os
import select
import signal
import socket
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ..common.refusal import Refusal
from .link import Link
from .release import Release

CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Follower:
    name: str
    address: str
    port: int
    release: str

    def ask(self, order: str, **details: Any) -> None:
        """Give an order, and wait until it is carried out."""
        with closing(self.tell(order, **details)) as link:
            self.confirm(link)

    def tell(self, order: str, **details: Any) -> Link:
        try:
            link = Link(socket.create_connection((self.address, self.port), CONNECT_SECONDS))
            link.send(order=order, release=self.release, **details)
        except OSError as error:
            raise Refusal(
                f"{self.name} does not answer at {self.address}:{self.port} ({error}). Check that "
                "it is up, and that no firewall stands between the group's hosts."
            ) from error
        return link

    def confirm(self, link: Link) -> None:
        try:
            problem = link.receive()["problem"]
        except (OSError, ValueError) as error:
            raise Refusal(f"{self.name} is gone: {error}.") from error
        if problem:
            raise Refusal("\n".join(f"{self.name}: {line}" for line in problem.splitlines()))


def followers(release: Release | None) -> list[Follower]:
    return [Follower(**each) for each in release.manifest.get("followers", [])] if release else []


def lead(release: Release, command: list[str]) -> None:
    """Become vLLM, once each follower has started its own.

    A follower's vLLM runs for as long as a connection stays open. So whatever ends one of the
    group's processes or hosts ends them all, and this host's systemd starts them again.
    """
    links = {_enlist(follower): follower for follower in followers(release)}
    for link, follower in links.items():
        follower.confirm(link)
    server = os.getpid()
    if os.fork():
        os.execv(command[0], command)
    link = select.select(list(links), [], [])[0][0]
    try:
        links[link].confirm(link)
    except Refusal as refusal:
        print(refusal, flush=True)
    os.kill(server, signal.SIGKILL)  # an orderly end would wait for the workers that are gone


def _enlist(follower: Follower) -> Link:
    """Wait for a host that may still be booting. systemd's TimeoutStartSec is the only clock."""
    while True:
        try:
            return follower.tell("run")
        except Refusal as refusal:
            print(refusal, flush=True)
            time.sleep(5)
