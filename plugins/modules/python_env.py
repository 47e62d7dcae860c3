"""Build the Python environment of a lock."""

DOCUMENTATION = """
module: python_env
short_description: Build an immutable Python environment from a hashed lock
description:
  - Installs uv from its own hashed lock, then the environment. Each lock, interpreter and wheel
    gets a folder of its own, which is never changed.
author: glmserve
options:
  lock: {description: The text of the hashed requirements., type: str, required: true}
  uv_lock: {description: The text of uv's hashed requirement., type: str, required: true}
  python:
    description: The interpreter's path. By default the system's, or uv's 3.12 if that is too old.
    type: str
  extra_packages:
    description: Requirements to add to the lock, built from source where they have no wheel.
    type: list
    elements: str
    default: []
  wheel:
    description: A wheel on the host to install over the lock. Its path must follow its content.
    type: str
"""

RETURN = """
path: {description: The environment's folder., type: str, returned: always}
"""

import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from ..module_utils.common import paths
from ..module_utils.common.builds import build_once, is_built
from ..module_utils.common.module import run_module
from ..module_utils.common.records import short_hash
from ..module_utils.common.refusal import Refusal
from ..module_utils.common.system import run

SUPPORTED = ("3.11", "3.12", "3.13", "3.14")
SYSTEM_PYTHON = "/usr/bin/python3"
DOWNLOADED_PYTHON = "3.12"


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


def build(options: dict[str, Any], python: str, folder: Path) -> None:
    os.environ.setdefault("UV_CACHE_DIR", str(paths.CACHE / "uv"))
    # uv would put a Python that it downloads in root's home, which the service cannot read.
    os.environ["UV_PYTHON_INSTALL_DIR"] = str(paths.BASE / "python")
    os.environ["UV_PYTHON_PREFERENCE"] = "system" if python.startswith("/") else "only-managed"
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as name:
        scratch = Path(name)
        uv, lock = scratch / "bin/uv", scratch / "lock.txt"
        (scratch / "uv.txt").write_text(options["uv_lock"])
        lock.write_text(options["lock"])
        run(SYSTEM_PYTHON, "-m", "venv", scratch)
        run(scratch / "bin/pip", "install", "--require-hashes", "-r", scratch / "uv.txt")
        run(uv, "venv", "--no-project", "--python", python, folder)
        install = (uv, "pip", "install", "--quiet", "--python", folder)
        run(*install, "--no-deps", "--require-hashes", "-r", lock)
        if options["extra_packages"]:
            # Packages such as flash-attn must compile against the environment's own PyTorch.
            extras = options["extra_packages"]
            run(*install, "--no-build-isolation", "--constraint", lock, "--", *extras)
        if options["wheel"]:
            run(*install, "--no-deps", "--reinstall", options["wheel"])
        uv.rename(folder / "bin/uv")  # it builds the plugin


def ensure(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    python, version = interpreter(options["python"])
    folder = paths.ENVS / short_hash(
        [options["lock"], python, version, options["wheel"] or None, options["extra_packages"]]
    )
    changed = not is_built(folder)
    if changed and not check_mode:
        build_once(folder, partial(build, options, python))
    return {"changed": changed, "path": str(folder)}


if __name__ == "__main__":
    run_module(
        ensure,
        {
            # No secrets, but too long for the journal.
            "lock": {"required": True, "no_log": True},
            "uv_lock": {"required": True, "no_log": True},
            "python": {},
            "extra_packages": {"type": "list", "elements": "str", "default": []},
            "wheel": {},
        },
    )
