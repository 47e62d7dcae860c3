"""Copies of the plugin with a change, good or bad, to deploy as new builds."""

import shutil
import uuid
from pathlib import Path

from .site import PLUGIN, Site

# Each is appended to the plugin's entry point. Only the server runs as `vllm`, so the faults that
# check for it get through staging.
ANNOUNCES_ITSELF = "print('this is build', BUILD)"
FAILS_TO_IMPORT = "import a_module_that_is_missing"
CRASHES_AT_START = """
if sys.argv[0].endswith("/vllm"):
    sys.exit("RuntimeError: this build crashes at start")
"""
NEVER_GETS_READY = """
if sys.argv[0].endswith("/vllm"):
    time.sleep(1e6)
"""
ANSWERS_WRONGLY = """
sound_register = register

def register():
    sound_register()
    from vllm.model_executor.layers.logits_processor import LogitsProcessor
    sound = LogitsProcessor._get_logits
    LogitsProcessor._get_logits = lambda *args, **kwargs: sound(*args, **kwargs).roll(1, -1)
"""
# Passes its gate until the file is there, as when a GPU goes bad.
FAULT_SWITCH = "/srv/answer-wrongly"
ANSWERS_WRONGLY_LATER = f"""
import os
if os.path.exists({FAULT_SWITCH!r}):
    exec({ANSWERS_WRONGLY!r})
"""


def changed_plugin(site: Site, change: str = ANNOUNCES_ITSELF) -> Path:
    """Return the copy's folder, whose name is also its BUILD."""
    folder = site.folder / "builds" / uuid.uuid4().hex[:8]
    shutil.copytree(PLUGIN / "src", folder / "src")
    shutil.copy(PLUGIN / "pyproject.toml", folder)
    with (folder / "src/sparse_backend/plugin.py").open("a") as plugin:
        plugin.write(f"\nimport sys, time\nBUILD = {folder.name!r}\n{change}\n")
    return folder


def new_build(site: Site, change: str = ANNOUNCES_ITSELF) -> dict[str, str]:
    """The setting that deploys such a copy."""
    return {"sparse_backend_source": str(changed_plugin(site, change))}
