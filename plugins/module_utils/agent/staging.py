"""All that a host can do for a release while the old one still serves."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..common.system import run
from ..nvidia import devices
from . import page_cache
from .release import Release
from .sandbox import sandboxed

TIMEOUT = 3600  # a build that hangs at import must not block every later deployment


def stage(release: Release) -> None:
    release.path.touch()  # pruning goes by when a release was last deployed
    if release.manifest["gpus"]:
        devices.create_device_nodes()
    command = ("python", "-m", "sparse_backend.precompile", f"{release.path}/serve.yaml")
    with ThreadPoolExecutor() as pool:
        warming = pool.submit(page_cache.warm, Path(release.manifest["model"]["path"]))
        run(*sandboxed(release, *command, seconds=TIMEOUT))
        warming.result()
