"""Build and install the vLLM plugin."""

DOCUMENTATION = """
module: plugin_build
short_description: Build the plugin's wheel and install it in a folder of its own
description:
  - The folder goes on a release's PYTHONPATH, so releases with different plugins share one Python
    environment. The build uses that environment's setuptools, and no network.
author: glmserve
options:
  source:
    description: The project as a base64 tar archive, from the C(source_archive) filter.
    type: str
    required: true
  python_env: {description: The Python environment's folder., type: path, required: true}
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
from ..module_utils.common.builds import build_once, is_built
from ..module_utils.common.module import run_module
from ..module_utils.common.records import short_hash
from ..module_utils.common.system import run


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
    changed = not is_built(folder)
    if changed and not check_mode:
        build_once(folder, partial(build, options["source"], python_env))
    return {"changed": changed, "path": str(folder)}


if __name__ == "__main__":
    run_module(
        ensure,
        {
            "source": {"required": True, "no_log": True},  # no secret, but too long for the journal
            "python_env": {"type": "path", "required": True},
        },
    )
