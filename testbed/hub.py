"""A stand-in for the Hugging Face Hub, which can be told to misbehave."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

ROUTE = re.compile(
    r"(?:/api/models)?/(?P<repository>[^/]+/[^/]+)/(?P<verb>revision|tree|resolve)"
    r"/(?P<revision>[^/]+)/?(?P<name>.*)"
)


class Transfer(NamedTuple):
    name: str
    start: int
    size: int


class StandInHub(ThreadingHTTPServer):
    """`faults[name]` is what the next requests for a file, or for `revision` or `tree`, meet.

    A fault is an HTTP status, `cut` (half the bytes), `stall` (half, then a wait for `release`),
    `flip` (one bit), `html`, `no-range`, `rate-limit`, another hub's URL (a redirect, or the next
    page of a listing), or None for a sound answer.
    """

    def __init__(self, address: str = "127.0.0.1") -> None:
        super().__init__((address, 0), _Handler)
        self.url = f"http://{address}:{self.server_port}"
        self.commits: dict[str, dict[str, bytes]] = {}
        self.branches: dict[str, str] = {}
        self.faults: dict[str, list[int | str | None]] = defaultdict(list)
        self.transfers: list[Transfer] = []
        self.authorizations: list[str | None] = []
        self.longest_range = float("inf")
        self.token: str | None = None
        self.stalled, self.release = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, repository: str, files: dict[str, bytes]) -> str:
        commit = hashlib.sha1(f"{len(self.commits)}".encode()).hexdigest()
        self.commits[commit], self.branches[repository] = files, commit
        return commit

    def close(self) -> None:
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Clients hang up and get killed on purpose."""


def _tree_entry(name: str, data: bytes) -> dict[str, object]:
    blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    entry: dict[str, object] = {"type": "file", "path": name, "size": len(data), "oid": blob}
    if name.endswith((".gguf", ".safetensors")):
        digest = hashlib.sha256(data).hexdigest()
        entry["lfs"] = {"oid": digest, "size": len(data), "pointerSize": 134}
    return entry


class _Handler(BaseHTTPRequestHandler):
    server: StandInHub

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        hub, route = self.server, ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        hub.authorizations.append(self.headers["Authorization"])
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self._answer(401)
        if not route:
            return self._answer(404)
        on_main = route["revision"] == "main"
        commit = hub.branches.get(route["repository"], "") if on_main else route["revision"]
        if commit not in hub.commits:
            return self._answer(404)
        faults = hub.faults[route["name"] or route["verb"]]
        fault, files = faults.pop(0) if faults else None, hub.commits[commit]
        if isinstance(fault, int):
            return self._answer(fault)
        if fault == "rate-limit":
            return self._answer(429, RateLimit='"resolvers";r=0;t=217')
        if fault and fault.startswith("http"):
            if route["verb"] == "tree":
                return self._answer(200, b"[]", Link=f'<{fault}{self.path}>; rel="next"')
            return self._answer(302, Location=fault + self.path)
        if route["verb"] == "resolve":
            return self._send_file(route["name"], files[route["name"]], fault)
        tree = [_tree_entry(name, data) for name, data in files.items()]
        body = tree if route["verb"] == "tree" else {"id": route["repository"], "sha": commit}
        return self._answer(200, json.dumps(body).encode())

    def _send_file(self, name: str, data: bytes, fault: str | None) -> None:
        if fault == "html":
            return self._answer(200, b"<!DOCTYPE html><title>Sign in to the proxy</title>")
        start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if last + 1 - start > self.server.longest_range:
            return self._answer(400)
        status, body = (200, data) if fault == "no-range" else (206, data[start : last + 1])
        if fault == "flip":
            body = body[:-1] + bytes([body[-1] ^ 1])
        sent = len(body) // 2 if fault in ("cut", "stall") else len(body)
        self.server.transfers.append(Transfer(name, start, sent))
        self._answer(status, body[:sent], len(body))
        if fault == "stall":
            self.server.stalled.set()
            self.server.release.wait()
            self.wfile.write(body[sent:])
        return None

    def _answer(
        self, status: int, body: bytes = b"", length: int | None = None, **headers: str
    ) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length or len(body)))
        if status == 429 and not headers:
            self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(body)
