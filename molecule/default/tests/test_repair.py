"""A rerun repairs what is damaged, or says what to do."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from testbed.builds import new_build
from testbed.container import PROJECT
from testbed.observe import answers_rightly, server_pid, status, wait_until_serving

HARMLESS_TO_THE_PROCESS = """
: > /var/lib/glmserve/records/deployment.json; : > /run/glmserve/deployment.json
: > /etc/glmserve/settings.json; : > /etc/glmserve/nginx.conf
: > /usr/local/lib/systemd/system/vllm.service
rm /usr/local/sbin/glmserve
systemctl stop glmserve-gateway; apt-get -y remove nginx
"""
RUNS_ON_IT = """
: > /opt/glmserve/current/environment; : > /opt/glmserve/current/manifest.json
rm /opt/glmserve/plugins/*/sparse_backend/support.toml
"""


def watchdog_restarts(host):
    return host.run("systemctl", "show", "--value", "--property=NRestarts", "glmserve-watchdog")


def assert_repaired(site, host):
    assert answers_rightly(site, host)
    assert site.changes_nothing()


def test_records_units_and_packages_are_repaired_without_a_reload(site, host):
    site.play()
    pid = server_pid(host)
    host.run("truncate", "--size=0", "/run/glmserve/deployment.json")
    host.run("truncate", "--size=0", "/var/lib/glmserve/records/deployment.json")
    host.run("systemctl", "restart", "glmserve-watchdog")
    assert status(host)["health"] == "serving"
    assert host.run("systemctl", "is-active", "glmserve-watchdog") == "active"
    assert watchdog_restarts(host) == "0"

    host.run("sh", "-ec", HARMLESS_TO_THE_PROCESS)
    site.play()
    assert_repaired(site, host)
    assert server_pid(host) == pid
    assert "[Service]" in host.run("systemctl", "cat", "vllm")


@pytest.mark.slow
def test_a_damaged_release_plugin_and_environment_are_repaired_and_restarted(site, host):
    site.play()
    pid, release = server_pid(host), status(host)["release"]
    environment = host.run(
        "sh", "-c", "grep -o '/opt/glmserve/envs/[0-9a-f]*' /opt/glmserve/current/manifest.json"
    )
    host.run("sh", "-ec", f"rm -r {environment}/lib/*/site-packages/blake3*\n{RUNS_ON_IT}")
    assert status(host)["health"] == "serving"
    site.play()
    assert (server_pid(host) != pid, status(host)["release"]) == (True, release)
    assert host.run(f"{environment}/bin/python", "-Bc", "import blake3; print('back')") == "back"
    assert_repaired(site, host)


@pytest.mark.slow
def test_a_full_disk_is_called_that_and_hides_no_outcome(site, host):
    def fill(folder):
        script = f"""cp -a {folder} /srv/copy; mount -t tmpfs -o size=8m none {folder}
            cp -a /srv/copy/. {folder}; rm -r /srv/copy; cat /dev/zero > {folder}/.fill || true"""
        host.run("sh", "-ec", script)

    pid, flags = server_pid(host), {"vllm_service_flags": {"no-such-flag": 1}}
    for folder, message in [
        ("/opt/glmserve/releases", "A disk on the host is full"),
        ("/var/lib/glmserve/records", "vLLM has no flag no-such-flag"),
    ]:
        fill(folder)
        try:
            output = site.play(fails=True, **flags)
        finally:
            host.run("umount", "--lazy", folder)
        assert message in output and "killed" not in output
    assert server_pid(host) == pid


@pytest.mark.slow
def test_a_broken_agent_is_rolled_back_with_its_release(site, host, tmp_path):
    site.play()
    before, command = status(host)["release"], host.run("readlink", "/usr/local/sbin/glmserve")
    for name in subprocess.check_output(["git", "ls-files"], cwd=PROJECT, text=True).splitlines():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / name, tmp_path / name, follow_symlinks=False)
    with (tmp_path / "plugins/module_utils/agent/cli.py").open("a") as cli:
        cli.write("\n\ndef main():\n    sys.exit('this agent is broken')\n")

    output = replace(site, project=tmp_path).play(fails=True, **new_build(site))
    assert "this agent is broken" in output and f"Release {before} is back" in output
    assert host.run("readlink", "/usr/local/sbin/glmserve") == command
    host.power_cycle()
    wait_until_serving(host)
