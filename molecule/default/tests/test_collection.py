"""The collection, installed away from the checkout, redeploys the host."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.container import PROJECT
from testbed.observe import status
from testbed.site import OLDEST_ANSIBLE

pytestmark = pytest.mark.slow


def run(*command, cwd):
    result = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def tarball(folder):
    galaxy = Path(sys.executable).with_name("ansible-galaxy")
    run(galaxy, "collection", "build", "--output-path", folder, cwd=PROJECT)
    return next(folder.glob("glmserve-deploy-*.tar.gz"))


def git_url(folder):
    return f"git+file://{PROJECT}"


@pytest.mark.parametrize(
    ("source", "tools", "connection"),
    [(tarball, Path(sys.executable).parent, "ssh"), (git_url, OLDEST_ANSIBLE, "paramiko_ssh")],
    ids=["tarball on the newest Ansible", "git over paramiko on 2.19"],
)
def test_the_installed_collection_deploys(
    site, host, tmp_path, monkeypatch, source, tools, connection
):
    origin = source(tmp_path)
    monkeypatch.delenv("ANSIBLE_CONFIG", raising=False)
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(tmp_path / "installed"))
    run(tools / "ansible-galaxy", "collection", "install", origin, cwd=tmp_path)
    installed = tmp_path / "installed/ansible_collections/glmserve/deploy"
    assert not (installed / "inventory").exists()

    for kind, folder in (("role", "roles/*"), ("module", "plugins/modules/*.py")):
        names = [f"glmserve.deploy.{path.stem}" for path in PROJECT.glob(folder)]
        shown = run(tools / "ansible-doc", "--json", "--type", kind, *names, cwd=tmp_path)
        assert set(json.loads(shown)) == set(names)

    before = status(host)["release"]
    run(
        *(tools / "ansible-playbook", "-i", site.inventory, "--connection", connection),
        *("-e", json.dumps({"vllm_service_environment": {"INSTALLED_FROM": source.__name__}})),
        "glmserve.deploy.site",
        cwd=tmp_path,
    )
    assert status(host)["previous_release"] == before
