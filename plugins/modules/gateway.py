"""Configure the gateway's nginx."""

DOCUMENTATION = """
module: gateway
short_description: Configure the nginx in front of vLLM
description:
  - Writes the configuration, keys and certificate of an nginx instance of its own, and waits until
    it runs with them. If it does not, the former configuration is put back.
author: glmserve
options:
  configuration: {description: The text of nginx.conf., type: str, required: true}
  unit: {description: The text of the systemd unit., type: str, required: true}
  address: {description: The IP address to listen on., type: str, required: true}
  port: {description: The port to listen on., type: int, required: true}
  names:
    description: The names and addresses by which clients know the host.
    type: list
    elements: str
    required: true
  api_keys:
    description: The clients' keys. One is generated if there are none.
    type: list
    elements: str
    default: []
  rotate_key: {description: Replace the generated key., type: bool, default: false}
  tls_certificate: {description: The certificate chain's path on the host., type: str}
  tls_key: {description: The private key's path on the host., type: str}
"""

RETURN = """
url: {description: The base URL for OpenAI clients., type: str, returned: always}
"""

import ipaddress
from pathlib import Path
from typing import Any

from ..module_utils.common import client, paths
from ..module_utils.common.module import run_module
from ..module_utils.common.records import short_hash
from ..module_utils.common.refusal import Refusal
from ..module_utils.common.system import (
    file_diffs,
    read_file,
    record_text,
    run,
    step_diff,
    wait_until,
    write_file,
)
from ..module_utils.gateway import keys, tls

UNIT = "glmserve-gateway.service"
UNIT_FILE = Path("/etc/systemd/system", UNIT)
CONFIGURATION = paths.ETC / "nginx.conf"
LISTENER = paths.ETC / "nginx-listen.conf"
REVISION = paths.ETC / "nginx-revision.conf"


def listener_files(options: dict[str, Any]) -> tuple[str, dict[Path, str], dict[Path, str]]:
    """Return the URL, the files that anyone may read, and the secret ones."""
    try:
        address = ipaddress.ip_address(options["address"].replace("localhost", "127.0.0.1"))
    except ValueError as error:
        raise Refusal(f"gateway_address: {error}. Use 0.0.0.0 to listen everywhere.") from error
    port, certificate, key = options["port"], options["tls_certificate"], options["tls_key"]
    if not 0 < port < 65536:
        raise Refusal(f"gateway_port is {port}. Use 1 to 65535.")
    if bool(certificate) != bool(key):
        raise Refusal("Set both gateway_tls_certificate and gateway_tls_key, or neither.")
    public, secret, tls = {}, {}, ""
    host = options["names"][0] if address.is_unspecified else str(address)
    if certificate:
        tls = tls.own_directives(certificate, key)
    elif not address.is_loopback:
        public = tls.generated([host, *options["names"]])
        secret = {tls.KEY: public.pop(tls.KEY)}
        tls = tls.directives(tls.CERTIFICATE, tls.KEY, public[tls.CERTIFICATE])
    url = f"{'https' if tls else 'http'}://{client.bracketed(host)}:{port}/v1"
    loopback = "127.0.0.1" if address.version == 4 else "::1"
    local_address = loopback if address.is_unspecified else str(address)
    public[LISTENER] = (
        f"listen {client.bracketed(str(address))}:{port}{' ssl' if tls else ''};\n{tls}"
    )
    public[paths.ENDPOINT] = record_text(
        {"url": url, "local_address": local_address, "port": port, "tls": bool(tls)}
    )
    return url, public, secret


def is_running(revision: str) -> bool:
    return paths.ENDPOINT.exists() and client.gateway().get("/-/revision") == revision


def activate(files: dict[Path, str], secrets: set[Path], revision: str) -> None:
    before = {path: read_file(path) for path in files}
    # A reload keeps streams alive, but cannot move a port from one address to another.
    listen_line = files[LISTENER].splitlines()[0]
    can_reload = before[UNIT_FILE] == files[UNIT_FILE] and listen_line in (before[LISTENER] or "")
    verb = "reload-or-restart" if can_reload else "restart"

    def write(texts: dict[Path, str | None]) -> None:
        for path, text in texts.items():
            if text is None:
                path.unlink(missing_ok=True)
            else:
                write_file(path, text, 0o600 if path in secrets else 0o644)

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


def configure(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    url, public, secret = listener_files(options)
    public |= {CONFIGURATION: options["configuration"], UNIT_FILE: options["unit"]}
    secret |= keys.key_files(options["api_keys"], options["rotate_key"])
    revision = short_hash([*public.values(), *secret.values()])
    secret[REVISION] = f"return 200 {revision};\n"
    diffs = file_diffs(public)
    diffs += [step_diff(f"write {diff['after_header']}") for diff in file_diffs(secret)]
    changed = bool(diffs) or not is_running(revision)
    if changed and not check_mode:
        (paths.CACHE / "gateway").mkdir(parents=True, exist_ok=True)
        activate(public | secret, set(secret), revision)
        if options["api_keys"]:
            keys.API_KEY.unlink(missing_ok=True)
    return {"changed": changed, "diff": diffs, "url": url}


if __name__ == "__main__":
    run_module(
        configure,
        {
            "configuration": {"required": True},
            "unit": {"required": True},
            "address": {"required": True},
            "port": {"type": "int", "required": True},
            "names": {"type": "list", "elements": "str", "required": True},
            "api_keys": {"type": "list", "elements": "str", "default": [], "no_log": True},
            "rotate_key": {"type": "bool", "default": False, "no_log": False},
            "tls_certificate": {},
            "tls_key": {"no_log": False},
        },
    )
