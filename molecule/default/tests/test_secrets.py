"""A marker in every setting that can hold a secret, and a search for it wherever people look."""

import threading

from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.settings import SECRETS

from testbed.observe import server_pid

MARKER = "marker0of0a0secret"
URL = f"http://user:{MARKER}@127.0.0.1:1"
KEPT_ON_PURPOSE = ("/environment", "/etc/glmserve/nginx-keys.conf")  # by root alone


def test_no_secret_reaches_the_output_the_journal_a_record_or_the_process_list(site, host):
    download = host.host_variables()["glmserve_download_environment"]
    planted = {
        "gateway_api_keys": [MARKER],
        "glmserve_download_environment": download | {"ftp_proxy": URL, "HF_TOKEN": MARKER},
        "model_store_endpoint": URL,
        "model_store_token": MARKER,
        "nvidia_driver_repository": URL,
        "python_env_extra_packages": [],
        "vllm_service_environment": {"TRACING_TOKEN": MARKER},
    }
    assert planted.keys() == set(SECRETS)
    inventory, done, processes = site.inventory.read_text(), threading.Event(), set()

    def watch_processes():
        while not done.wait(0.3):
            processes.update(host.run("ps", "axww", "-o", "args").splitlines())

    watcher = threading.Thread(target=watch_processes)
    watcher.start()
    try:
        site.configure(**planted)
        output = site.play("site.yml", "-vvvv", "--diff")
        output += site.play("playbooks/status.yml", "-vvvv")
        assert MARKER in host.run("cat", f"/proc/{server_pid(host)}/environ")
        site.configure(python_env_extra_packages=[f"absent @ {URL}/absent-1-py3-none-any.whl"])
        output += site.play("site.yml", "-vvvv", "--diff", "--check")
        # This fails, and so shows what an error gives away.
        offline = planted["glmserve_download_environment"] | {"HF_HUB_OFFLINE": 1}
        site.configure(python_env_extra_packages=[], glmserve_download_environment=offline)
        output += site.play("site.yml", "-vvvv", fails=True, glmserve_model="smollm2")
        assert "HF_HUB_OFFLINE is set" in output
    finally:
        done.set()
        watcher.join()
        folders = ("/etc", "/run", "/var/lib/glmserve", "/opt/glmserve/releases", "/home", "/root")
        holders = host.run("grep", "-rlsD", "skip", MARKER, *folders, check=False).split()
        modes = {host.run("stat", "--format=%a", path) for path in holders}
        site.inventory.write_text(inventory)
        site.play(
            gateway_rotate_key=True, vllm_service_environment=planted["vllm_service_environment"]
        )

    assert MARKER not in output + host.run("journalctl", "--all", "--output=verbose")
    assert not [line for line in processes if MARKER in line]
    assert holders and all(path.endswith(KEPT_ON_PURPOSE) for path in holders), holders
    assert modes == {"600"}
