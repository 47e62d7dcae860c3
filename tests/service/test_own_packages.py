"""A vLLM wheel of the user's own, and a package that is built from source on the host."""

import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest

from testbed.site import Site

pytestmark = [pytest.mark.server, pytest.mark.slow]

SETUP = """
import os, pathlib, setuptools, torch
pathlib.Path("built_here.py").write_text(f"BUILD = {os.environ['MAX_JOBS'], torch.__version__}")
setuptools.setup(name="built-here", version="1", py_modules=["built_here"])
"""


@pytest.fixture
def site():
    site = Site("packages").create()
    yield site
    site.remove()


def test_both_are_in_the_environment_that_serves(site, tmp_path):
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", tmp_path]
    subprocess.run([*download, f"vllm=={version('vllm')}"], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("vllm/own_build.py", "MARK = 'mine'")
    source = tmp_path / "source"
    source.mkdir()
    (source / "setup.py").write_text(SETUP)
    (host,) = site.containers
    host.put(source, "/srv/built-here")

    site.configure(python_env_vllm_wheel=str(wheel), python_env_extra_packages=["/srv/built-here"])
    site.play()

    script = "import built_here, vllm.own_build; print(vllm.own_build.MARK, *built_here.BUILD)"
    mark, jobs, torch = host.run("glmserve", "sandbox", "python", "-c", script).split()[-3:]
    assert mark == "mine"
    assert 1 <= int(jobs) <= int(host.run("nproc"))
    assert torch.startswith(version("torch"))
    assert site.changes_nothing()
