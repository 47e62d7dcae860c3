"""The keys that the gateway accepts, and whom each stands for."""

import re
import secrets
from pathlib import Path

from ..common import paths
from ..common.files import read_file
from ..common.refusal import Refusal

API_KEY = paths.ETC / "api_key"
METRICS_KEY = paths.ETC / "metrics_key"
NGINX_MAP = paths.ETC / "nginx-keys.conf"
KEY_FORM = r"[A-Za-z0-9._~+/=-]{16,256}"


def check(given: list[str], rotate: bool) -> None:
    if given and rotate:
        raise Refusal("gateway_rotate_key is for the generated key. Edit gateway_api_keys instead.")
    for at, key in enumerate(given):
        _map_line(key, "client", f"gateway_api_keys[{at}]")


def key_files(given: list[str], rotate: bool) -> dict[Path, str]:
    """The generated keys' files, and nginx's map from each key to its caller."""
    generated = {"host": paths.GATE_KEY, "metrics": METRICS_KEY}
    if not given:
        generated["client"] = API_KEY
    files = {
        path: (None if rotate and path == API_KEY else read_file(path))
        or f"{secrets.token_hex(32)}\n"
        for path in generated.values()
    }
    keys = [(files[path], caller, str(path)) for caller, path in generated.items()]
    keys += [(key, "client", f"gateway_api_keys[{at}]") for at, key in enumerate(given)]
    files[NGINX_MAP] = "".join(_map_line(*key) for key in keys)
    return files


def _map_line(key: str, caller: str, origin: str) -> str:
    key = key.strip()
    if not re.fullmatch(KEY_FORM, key):
        raise Refusal(
            f"{origin} is no usable key. Use 16 to 256 letters, digits and . _ ~ + / = -, "
            "such as the output of `openssl rand -hex 32`."
        )
    # nginx would compare a plain string without regard to case.
    return f'"~^{re.escape(key)}$" {caller};\n'
