"""Points apt at NVIDIA's repository, or at a mirror of it."""

from __future__ import annotations

import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ansible.module_utils.urls import open_url

from ..common import apt
from ..common.files import write_file
from ..common.refusal import Refusal

KEYRING = "cuda-keyring_1.1-1_all.deb"
CREDENTIALS = Path("/etc/apt/auth.conf.d/glmserve-nvidia.conf")


def add_repository(base: str, system: str) -> None:
    """`system` is its folder there, such as ubuntu2404. Only root can read a password."""
    full = urlsplit(f"{base.rstrip('/')}/{system}/x86_64/")
    url = full._replace(netloc=full.netloc.rpartition("@")[2]).geturl()
    user, password = (unquote(part or "") for part in (full.username, full.password))
    if apt.missing("cuda-keyring"):
        _install_keyring(url + KEYRING, user, password)
    if user:
        write_file(CREDENTIALS, f"machine {url} login {user} password {password}\n", 0o600)
    else:
        CREDENTIALS.unlink(missing_ok=True)
    # cuda-keyring has written this file, with NVIDIA's own address in it.
    write_file(
        Path(f"/etc/apt/sources.list.d/cuda-{system}-x86_64.list"),
        f"deb [signed-by=/usr/share/keyrings/cuda-archive-keyring.gpg] {url} /\n",
    )
    apt.update()


def _install_keyring(url: str, user: str, password: str) -> None:
    try:
        package = open_url(url, url_username=user, url_password=password, timeout=60).read()
    except (OSError, HTTPException) as error:
        raise Refusal(
            f"Could not fetch {url}: {error}. Check nvidia_driver_repository, and the proxy in "
            "glmserve_download_environment"
        ) from error
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, KEYRING).write_bytes(package)
        apt.install(Path(scratch, KEYRING))
