#!/usr/bin/python
"""Build and install the vLLM plugin."""

from __future__ import annotations

DOCUMENTATION = """
module: plugin_build
short_description: Build the plugin's wheel and install it in a folder of its own
description:
  - The folder goes on a release's PYTHONPATH, so releases with different plugins share one Python
    environment. The build uses that environment's setuptools, and no network.
author: The glmserve project (!UNKNOWN)
options:
  source:
    description: The project as a base64 tar archive, from the C(source_archive) filter.
    type: str
    required: true
  python_env: {description: The Python environment's folder., type: path, required: true}
"""

EXAMPLES = r"""
- name: Build the plugin
  glmserve.deploy.plugin_build:
    source: "{{ 'files/sparse_backend' | glmserve.deploy.source_archive }}"
    python_env: "{{ python_env_path }}"
"""

RETURN = """
path: {description: The folder to put on PYTHONPATH., type: str, returned: always}
"""

import base64
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from ..module_utils.common import paths
from ..module_utils.common.builds import ensure_built
from ..module_utils.common.commands import run
from ..module_utils.common.module import run_module
from ..module_utils.common.records import short_hash


def build(source: str, python_env: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "source.tar")
        archive.write_bytes(base64.b64decode(source))
        run("tar", "--extract", "--touch", "--directory", scratch, "--file", archive)
        run(
            *(python_env / "bin/uv", "pip", "install", "--no-config", "--offline", "--no-cache"),
            *("--no-deps", "--no-build-isolation", "--python", python_env),
            *("--target", folder, Path(scratch, "source")),
        )


def ensure(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    python_env = Path(options["python_env"])
    folder = paths.PLUGINS / short_hash([options["source"], python_env.name])
    changed = ensure_built(folder, partial(build, options["source"], python_env), check_mode)
    return {"changed": changed, "path": str(folder)}


def main() -> None:
    run_module(
        ensure,
        {
            "source": {"required": True, "no_log": True},  # no secret, but too long for the journal
            "python_env": {"type": "path", "required": True},
        },
    )


if __name__ == "__main__":
    main()
