"""The gateway's own instance of nginx: its files, and putting them to work or back."""

import ipaddress
from pathlib import Path

from ..common import client, paths
from ..common.commands import run, unit_property, wait_until
from ..common.files import read_file, record_text, write_file
from ..common.refusal import Refusal
from ..spec import Gateway
from . import tls

UNIT = "glmserve-gateway.service"
UNIT_FILE = Path("/etc/systemd/system", UNIT)
CONFIGURATION = paths.ETC / "nginx.conf"
LISTENER = paths.ETC / "nginx-listen.conf"
REVISION = paths.ETC / "nginx-revision.conf"


def listener_files(gateway: Gateway) -> tuple[str, dict[Path, str], dict[Path, str]]:
    """Return the URL, the files that anyone may read, and the secret ones."""
    address, port = ipaddress.ip_address(gateway.address), gateway.port
    public, secret, directives = {}, {}, ""
    host = gateway.names[0] if address.is_unspecified else str(address)
    if gateway.tls_certificate:
        directives = tls.own_directives(gateway.tls_certificate, gateway.tls_key)
    elif not address.is_loopback:
        public = tls.generated([host, *gateway.names])
        secret = {tls.KEY: public.pop(tls.KEY)}
        directives = tls.directives(tls.CERTIFICATE, tls.KEY, public[tls.CERTIFICATE])
    url = f"{'https' if directives else 'http'}://{client.bracketed(host)}:{port}/v1"
    loopback = "127.0.0.1" if address.version == 4 else "::1"
    local_address = loopback if address.is_unspecified else str(address)
    listen = f"listen {client.bracketed(str(address))}:{port}{' ssl' if directives else ''};"
    public[LISTENER] = f"{listen}\n{directives}"
    public[paths.ENDPOINT] = record_text(
        {"url": url, "local_address": local_address, "port": port, "tls": bool(directives)}
    )
    return url, public, secret


def is_running(revision: str) -> bool:
    answers = paths.ENDPOINT.exists() and client.gateway().get("/-/revision") == revision
    return answers and unit_property(UNIT, "UnitFileState") == "enabled"


def activate(files: dict[Path, str], secrets: set[Path], revision: str) -> None:
    before = {path: read_file(path) for path in files}
    # A reload keeps streams alive, but cannot move a port from one address to another.
    listen_line = files[LISTENER].splitlines()[0]
    can_reload = before[UNIT_FILE] == files[UNIT_FILE] and listen_line in (before[LISTENER] or "")
    verb = "reload-or-restart" if can_reload else "restart"

    def write(texts: dict[Path, str | None]) -> None:
        for path, text in texts.items():
            mode = 0o600 if path in secrets else 0o644
            if text is None:
                path.unlink(missing_ok=True)
            elif read_file(path) == text:
                path.chmod(mode)
            else:
                write_file(path, text, mode)

    try:
        write(dict(files))
        run("nginx", "-t", "-q", "-c", CONFIGURATION)
    except Refusal as refusal:
        write(before)
        raise Refusal(f"nginx rejects the gateway's settings: {refusal}") from refusal
    try:
        run("systemctl", "enable", UNIT)
        run("systemctl", verb, UNIT)
        if not wait_until(lambda: is_running(revision), 30):
            raise Refusal("It does not answer with its new configuration.")
    except Refusal as refusal:
        log = run("journalctl", f"--unit={UNIT}", "--lines=12", "--output=cat")
        if before[UNIT_FILE] is None:
            run("systemctl", "disable", "--now", UNIT)
        write(before)
        run("systemctl", "daemon-reload")
        if before[UNIT_FILE]:
            run("systemctl", verb, UNIT)
        raise Refusal(
            f"The gateway did not start, so its settings are as before. If another program has "
            f"the port, set gateway_port.\n{log}"
        ) from refusal
