"""A host that the first release deployed takes this build, with the oldest supported Ansible."""

import subprocess

import pytest
import yaml

from testbed.builds import FAILS_TO_IMPORT, new_build
from testbed.container import PROJECT
from testbed.hub import StandInHub
from testbed.observe import answers_rightly, api_key, server_log, server_pid, status
from testbed.podman import bridge_address
from testbed.site import OLDEST_ANSIBLE, Site

pytestmark = pytest.mark.server

FORMAT_1 = "740c924"


@pytest.fixture
def released(tmp_path):
    archive = subprocess.check_output(["git", "archive", FORMAT_1], cwd=PROJECT)
    subprocess.run(["tar", "-xC", tmp_path], input=archive, check=True)
    return Site("upgrade", project=tmp_path, ansible=OLDEST_ANSIBLE)


@pytest.fixture
def site():
    site = Site("upgrade", ansible=OLDEST_ANSIBLE).create(converted="glm-5")
    yield site
    site.remove()


@pytest.fixture
def hub(site):
    hub = StandInHub(bridge_address())
    files = (site.folder / "tiny/model").iterdir()
    hub.publish("lab/tiny", {path.name: path.read_bytes() for path in files})
    profile = site.folder / "models/tiny.yml"
    source = {"source": {"repository": "lab/tiny"}}
    profile.write_text(yaml.safe_dump(yaml.safe_load(profile.read_text()) | source))
    site.configure(model_store_endpoint=hub.url)
    yield hub
    hub.close()


def test_the_model_key_and_release_are_kept_and_a_rollback_returns_to_it(released, site, hub):
    (host,) = site.containers

    def kept():
        files = ("/var/lib/glmserve/models", "/etc/glmserve/tls.crt")
        listed = ("-type", "f", "!", "-name", "manifest.json", "!", "-path", "*/.state/*")
        return api_key(host), host.run("find", *files, *listed, "-printf", "%p %i %T@\n")

    released.play()
    old, before = status(host)["release"], kept()
    assert "model.gguf" in before[1]
    hub.transfers.clear()

    # Until the new release is proved, the old process goes on serving, now behind the door.
    pid = server_pid(host)
    assert "not touched" in site.play(fails=True, **new_build(site, FAILS_TO_IMPORT))
    assert answers_rightly(site, host) and server_pid(host) == pid
    assert f"admit {old}" in host.run("systemctl", "cat", "vllm")

    site.play()
    now = status(host)
    assert (now["health"], now["previous_release"]) == ("serving", old)
    assert answers_rightly(site, host)
    assert (kept(), hub.transfers) == (before, [])

    site.play("playbooks/rollback.yml")
    after = status(host)
    assert (after["health"], after["loaded_release"]) == ("serving", old)
    assert after["previous_release"] == now["release"]
    assert "TRITON_MLA_SPARSE" in server_log(host) and "passed its gate" in server_log(host)
    assert answers_rightly(site, host)
    assert kept() == before
