"""HTTP to the gateway, and to vLLM's socket behind it."""

import http.client
import json
import socket
import ssl
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import paths
from .files import read_file
from .records import read_record
from .refusal import Refusal


@dataclass(frozen=True)
class Client:
    connect: Callable[[], http.client.HTTPConnection]
    key: str = ""

    def request(self, path: str, body: dict[str, Any] | None = None) -> str:
        """GET a path, or POST a body to it. Any answer but 200 is a failure."""
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        try:
            with closing(self.connect()) as connection:
                connection.request(
                    "POST" if body else "GET", path, json.dumps(body) if body else None, headers
                )
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise Refusal(f"{path} gave no answer: {error!r}") from error
        if response.status != http.HTTPStatus.OK:
            raise Refusal(f"{path} answered {response.status}: {text[:500]}")
        return text

    def get(self, path: str) -> str | None:
        """The answer, or None if there is none."""
        try:
            return self.request(path)
        except Refusal:
            return None


class _SocketConnection(http.client.HTTPConnection):
    def __init__(self, path: Path, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(str(self._path))


def engine(timeout: float = 10, path: Path | None = None) -> Client:
    return Client(partial(_SocketConnection, path or paths.SOCKET, timeout))


def gateway(timeout: float = 10) -> Client:
    """The real endpoint, under the host's own key."""
    endpoint = read_record(paths.ENDPOINT)
    if not endpoint:
        raise Refusal("This host has no gateway. Run the site playbook.")
    key = (read_file(paths.GATE_KEY) or "").strip()
    address = endpoint["local_address"], endpoint["port"]
    if not endpoint["tls"]:
        return Client(partial(http.client.HTTPConnection, *address, timeout=timeout), key)
    # The connection stays on this host, whose certificate may name only its public address.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return Client(
        partial(http.client.HTTPSConnection, *address, timeout=timeout, context=context), key
    )


def served_model(client: Client) -> dict[str, Any]:
    return json.loads(client.request("/v1/models"))["data"][0]


def bracketed(host: str) -> str:
    """A host as it stands before a port."""
    return f"[{host}]" if ":" in host else host
