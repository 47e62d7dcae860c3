"""The gateway's certificate: the user's own, or a generated one."""

import ipaddress
import re
import tempfile
from pathlib import Path

from ..common import paths
from ..common.commands import run
from ..common.files import read_file
from ..common.records import short_hash
from ..common.refusal import Refusal

CERTIFICATE = paths.ETC / "tls.crt"
KEY = paths.ETC / "tls.key"
VARIABLES = ("gateway_tls_certificate", "gateway_tls_key")


def directives(certificate: Path, key: Path, certificate_text: str) -> str:
    """nginx's lines. They hold a digest, so that a renewed certificate causes a reload."""
    return (
        f'ssl_certificate "{certificate}"; # {short_hash(certificate_text)}\n'
        f'ssl_certificate_key "{key}";\n'
    )


def path_problems(certificate: str, key: str) -> list[str]:
    if bool(certificate) != bool(key):
        return ["Set both gateway_tls_certificate and gateway_tls_key, or neither."]
    # The value is not shown, since people paste the key itself here.
    return [
        f'{variable} must be an absolute path on the host, without ", $ or \\.'
        for variable, path in zip(VARIABLES, (certificate, key), strict=True)
        if path and not re.fullmatch(r'/[^"$\\\x00-\x1f]+', path)
    ]


def own_directives(certificate: str, key: str) -> str:
    for variable, path in zip(VARIABLES, (certificate, key), strict=True):
        if not Path(path).is_file():
            raise Refusal(f"{variable} is {path}, which is no file on the host. Put it there.")
    text = Path(certificate).read_text(errors="replace")
    return directives(Path(certificate), Path(key), text)


def generated(names: list[str]) -> dict[Path, str]:
    """The certificate and its key. Clients pin it, so it is kept while it covers the names."""
    wanted = sorted({_alternative_name(name) for name in ["localhost", "127.0.0.1", *names]} - {""})
    certificate, key = read_file(CERTIFICATE), read_file(KEY)
    # Text above the PEM block is ignored by every reader.
    if certificate and key and set(wanted) <= set(certificate.splitlines()[0].split(",")):
        return {CERTIFICATE: certificate, KEY: key}
    with tempfile.TemporaryDirectory() as scratch:
        key_file = Path(scratch, "key")
        certificate = run(
            *("openssl", "req", "-x509", "-config", "/dev/null", "-subj", "/CN=glmserve"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "3650"),
            *("-addext", f"subjectAltName={','.join(wanted)}", "-keyout", key_file),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", "extendedKeyUsage=serverAuth"),
        )
        return {CERTIFICATE: f"{','.join(wanted)}\n{certificate}", KEY: key_file.read_text()}


def _alternative_name(name: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        # An inventory's alias need not be a host name.
        return f"DNS:{name}" if re.fullmatch(r"[\w*.-]+", name, re.ASCII) else ""
