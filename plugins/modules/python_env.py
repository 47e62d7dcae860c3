#!/usr/bin/python
"""Build or repair an immutable Python environment from a hashed lock."""

from __future__ import annotations

DOCUMENTATION = r"""
module: python_env
short_description: Build or repair an immutable Python environment from a hashed lock
description:
  - Installs uv from its own hashed lock, then the environment. Each lock, interpreter and wheel
    gets a folder of its own, which is built again only if a file in it is gone or has changed.
author: The glmserve project (!UNKNOWN)
extends_documentation_fragment: [glmserve.deploy.options.spec]
options:
  lock:
    description: The text of the hashed requirements.
    type: str
    required: true
  uv_lock:
    description: The text of uv's hashed requirement.
    type: str
    required: true
  wheel:
    description: A wheel on the host to install over the lock. Its path must follow its content.
    type: str
  compilers:
    description: Environment variables for packages that are built from source.
    type: dict
    default: {}
  secrets:
    description:
      - C(python_env_extra_packages) and C(glmserve_download_environment).
      - From the P(glmserve.deploy.secrets#lookup) lookup.
    type: str
    default: "{}"
"""

EXAMPLES = r"""
- name: Build the environment
  glmserve.deploy.python_env:
    spec: "{{ glmserve_spec }}"
    lock: "{{ lookup('ansible.builtin.file', 'requirements.txt') }}"
    uv_lock: "{{ lookup('ansible.builtin.file', 'uv.txt') }}"
"""

RETURN = r"""
path:
  description: The environment's folder.
  type: str
  returned: success
"""

import os
import pwd
import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..module_utils.common import apt, paths
from ..module_utils.common.builds import damaged_files, ensure_built, is_built, set_aside
from ..module_utils.common.commands import run
from ..module_utils.common.host import Host
from ..module_utils.common.module import SECRETS, SPEC, run_module
from ..module_utils.common.records import short_hash
from ..module_utils.common.refusal import Refusal
from ..module_utils.spec import Software, Spec

USER = "glmserve"
PACKAGES = ("python3-venv", "python3-dev", "g++")  # for uv, and for the kernels' compilers
SUPPORTED = ("3.11", "3.12", "3.13", "3.14")
SYSTEM_PYTHON = "/usr/bin/python3"
DOWNLOADED_PYTHON = "3.12"


def system_packages(spec: Spec, host: Host) -> list[str]:
    """With numactl, vLLM binds each worker to its GPU's node. A host with no route may lack it."""
    binds = spec.layout.gpus and host.numa_nodes > 1 and not spec.software.wheel_folder
    return [*PACKAGES, "numactl"] if binds else [*PACKAGES]


def version_of(python: str) -> str:
    return run(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')").strip()


def interpreter(chosen: str | None) -> tuple[str, str]:
    """Return what uv is asked for, a path or a version to download, and its version."""
    python = chosen or SYSTEM_PYTHON
    if (version := version_of(python)) in SUPPORTED:
        return python, version
    if not chosen:
        return DOWNLOADED_PYTHON, DOWNLOADED_PYTHON
    raise Refusal(
        f"{python} is Python {version}, and vLLM needs {SUPPORTED[0]} to {SUPPORTED[-1]}. "
        "Name another in python_env_python, or leave that unset."
    )


def uv_environment(software: Software, python: str, compilers: dict[str, Any]) -> dict[str, str]:
    """The user's download environment wins over the first of these."""
    defaults = {name: str(value) for name, value in compilers.items()}
    defaults["UV_CACHE_DIR"] = str(paths.CACHE / "uv")
    if software.wheel_folder:
        # A URL, because pip and uv would split a path at its spaces and commas.
        links = f"file://{quote(software.wheel_folder)}"
        defaults |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": links}
        defaults |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": links}
    return {name: value for name, value in defaults.items() if name not in os.environ} | {
        # uv would put a Python that it downloads in root's home, which the service cannot read.
        "UV_PYTHON_INSTALL_DIR": str(paths.BASE / "python"),
        "UV_PYTHON_PREFERENCE": "system" if python.startswith("/") else "only-managed",
    }


def build(options: dict[str, Any], extras: list[str], python: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as name:
        scratch = Path(name)
        uv, lock = scratch / "bin/uv", scratch / "lock.txt"
        (scratch / "uv.txt").write_text(options["uv_lock"])
        lock.write_text(options["lock"])
        run(SYSTEM_PYTHON, "-m", "venv", scratch)
        run(scratch / "bin/pip", "install", "--require-hashes", "-r", scratch / "uv.txt")
        if was_overwritten(folder):
            run(uv, "cache", "clean")
        run(uv, "venv", "--no-project", "--python", python, folder)
        install = (uv, "pip", "install", "--quiet", "--python", folder)
        run(*install, "--no-deps", "--require-hashes", "-r", lock)
        if extras:
            # In a file, since a URL may hold a token. Packages such as flash-attn must compile
            # against the environment's own PyTorch.
            (scratch / "extras.txt").write_text("\n".join(extras))
            run(*install, "--no-build-isolation", "-c", lock, "-r", scratch / "extras.txt")
        if options["wheel"]:
            run(*install, "--no-deps", "--reinstall", options["wheel"])
        uv.rename(folder / "bin/uv")  # it builds the plugin


def was_overwritten(folder: Path) -> bool:
    """A file that was changed in place has changed in uv's cache too: they are hard links."""
    former = set_aside(folder)
    damaged = damaged_files(former) if is_built(former) else []
    return any(path.is_file() and path.stat().st_nlink > 1 for path in damaged)


def ensure_user(check_mode: bool) -> bool:
    """Here, since a task of its own would add a second to every rerun."""
    with suppress(KeyError):
        pwd.getpwnam(USER)
        return False
    if not check_mode:
        run("groupadd", "--system", "--force", USER)
        home = f"--home-dir={paths.SERVICE_HOME}"
        run("useradd", "--system", f"--gid={USER}", home, "--shell=/usr/sbin/nologin", USER)
    return True


def ensure(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    spec = Spec.from_record(options["spec"])
    software = spec.software
    extras = options["secrets"].get("python_env_extra_packages", [])
    python, version = interpreter(software.python)
    folder = paths.ENVS / short_hash(
        [options["lock"], python, version, options["wheel"] or None, extras]
    )
    missing = apt.missing(*system_packages(spec, Host()))
    is_new_user = ensure_user(check_mode)
    if not check_mode:
        if missing and not software.wheel_folder:
            apt.update()
        if missing:
            apt.install(*missing)
        if not paths.SERVICE_HOME.exists():
            paths.SERVICE_HOME.mkdir(0o700, parents=True)
            shutil.chown(paths.SERVICE_HOME, USER, USER)
    os.environ.update(uv_environment(software, python, options["compilers"]))
    built = ensure_built(folder, partial(build, options, extras, python), check_mode)
    return {"changed": built or is_new_user or bool(missing), "path": str(folder)}


def main() -> None:
    long_text = {"type": "str", "required": True, "no_log": True}  # no secret, but too long to log
    options = {
        "spec": SPEC,
        "lock": long_text,
        "uv_lock": long_text,
        "wheel": {"type": "str"},
        "compilers": {"type": "dict", "default": {}},
        "secrets": SECRETS,
    }
    run_module(ensure, options)


if __name__ == "__main__":
    main()
