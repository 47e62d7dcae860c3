"""Two hosts from bare to uninstalled: Debian 12, and Debian 13 with an nginx of its own."""

import pytest

from testbed import builds
from testbed.observe import (
    answers_rightly,
    api_key,
    http_client,
    server_pid,
    status,
)
from testbed.site import Site

pytestmark = [pytest.mark.server, pytest.mark.slow, pytest.mark.two_hosts]

OWN_SITE = "import urllib.request as web; print(web.urlopen('http://127.0.0.1').status)"


@pytest.fixture(scope="module")
def site():
    site = Site("fleet").create("bookworm", "trixie")
    site.containers[1].run("sh", "-c", "apt-get update && apt-get install -y nginx")
    yield site
    site.remove()


def own_nginx(host):
    files = host.run("find", "/etc/nginx", "/var/lib/nginx", "-printf", "%p %u %T@\n")
    return files, host.run("cat", "/run/nginx.pid"), host.run("python3", "-c", OWN_SITE)


def test_a_fleet_through_its_life(site):
    first, second = site.containers
    nginx_before = own_nginx(second)
    wrong = str(builds.changed_plugin(site, builds.ANSWERS_WRONGLY))

    # Check mode leaves a bare host bare.
    files = ("find", "/etc", "/opt", "/usr/local", "/var/lib/dpkg/status", "-printf", "%p %T@\n")
    bare = first.run(*files)
    assert "+User=glmserve" in site.play("site.yml", "--check", "--diff")
    assert first.run(*files) == bare

    # A first release that answers wrongly stays loaded, behind 503.
    untouched = second.run(*files)
    assert "; answer: " in site.play(fails=True, sparse_backend_source=wrong)
    assert second.run(*files) == untouched
    assert first.run("systemctl", "is-active", "vllm") == "active"
    key = {"x-api-key": api_key(first)}
    assert http_client(first).get("/v1/models", headers=key).status_code == 503
    assert status(first)["release"] is None

    site.play()
    assert answers_rightly(site, first) and answers_rightly(site, second)

    # A bad build stops at the first host.
    pid, releases = server_pid(second), status(second)["stored_releases"]
    assert "is back" in site.play(fails=True, sparse_backend_source=wrong)
    assert answers_rightly(site, first)
    assert (server_pid(second), status(second)["stored_releases"]) == (pid, releases)

    site.play("playbooks/uninstall.yml")
    assert site.play("playbooks/uninstall.yml").count("changed=0") == 3  # localhost too
    for host in site.containers:
        assert ":8000" not in host.run("ss", "-ltn")
        assert host.run("pgrep", "-f", "vllm|glmserve", check=False) == ""
        assert host.run("find", "/var/lib/glmserve/models", "-name", "*.gguf")
    site.play("playbooks/uninstall.yml", vllm_service_remove_models=True)
    assert "glmserve" not in first.run("ls", "/var/lib", "/opt", "/etc", "/var/cache")
    assert first.run("find", "/srv/models/tiny", "-name", "*.gguf")  # the user's own folder
    assert own_nginx(second) == nginx_before
