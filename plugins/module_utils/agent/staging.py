"""All that a host can do for a release while the old one still serves."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..common import paths
from ..common.commands import run
from ..common.records import require_space
from ..nvidia import devices
from . import page_cache
from .integrity import require_intact
from .release import Release
from .sandbox import sandboxed

TIMEOUT = 3600  # a build that hangs at import must not block every later deployment
START_BYTES = 64 << 20  # for the links, the unit and what a start writes to its cache


def stage(release: Release) -> None:
    require_intact(release)
    for folder in (paths.BASE, paths.SERVICE_HOME.parent, paths.COMMAND.parent):
        require_space(folder, START_BYTES, "a start")
    if release.manifest["gpus"]:
        devices.create_device_nodes()
    # So that a mistake is not buried in notices.
    quietly = ("VLLM_LOGGING_LEVEL=ERROR", "TORCH_LOGS=-torch", "PYTHONWARNINGS=ignore")
    command = (*quietly, "python", "-m", "sparse_backend.precompile", f"{release.path}/serve.yaml")
    with ThreadPoolExecutor() as pool:
        warming = pool.submit(page_cache.warm, Path(release.manifest["model"]["path"]))
        run(*sandboxed(release, *command, seconds=TIMEOUT))
        warming.result()
