"""The model_store role over real SSH, with the connection cut in the middle of a download."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from testbed.container import PROJECT, Container

pytestmark = [pytest.mark.server, pytest.mark.slow]

# Stalls half way through the weights, until /srv/release appears.
HUB = """
import json, os, time
from hub import StandInHub

header = json.dumps({"w": {"dtype": "U8", "shape": [1 << 23], "data_offsets": [0, 1 << 23]}})
weights = len(header).to_bytes(8, "little") + header.encode() + os.urandom(1 << 23)
hub = StandInHub()
hub.publish("lab/plain", {"config.json": b"{}", "vocab.txt": b"a", "model.safetensors": weights})
hub.faults["model.safetensors"] = [None, "stall"]
with open("/srv/url", "w") as file:
    file.write(hub.url)
while not os.path.exists("/srv/release"):
    time.sleep(0.1)
hub.release.set()
time.sleep(600)
"""


@pytest.fixture
def host():
    host = Container("lost-connection").create()
    yield host
    host.remove()


def wait_for(host, condition):
    host.run("timeout", "300", "sh", "-c", f"until {condition}; do sleep 0.2; done")


def test_the_play_shows_progress_and_rides_out_a_lost_connection(host, play, tmp_path):
    lock = (PROJECT / "roles/python_env/files/requirements.txt").read_text()
    client = re.search(r"^huggingface-hub==\S+", lock, re.M)[0]
    trust = [f"{k}={v}" for k, v in host.host_variables()["glmserve_download_environment"].items()]
    prepare = f"""useradd --system glmserve; apt-get update; apt-get -y install python3-venv
        python3 -m venv /srv/env; /srv/env/bin/pip install {client}"""
    host.run("env", *trust, "sh", "-ec", prepare)
    host.put(PROJECT / "testbed/hub.py", "/srv/hub.py")
    host.run("tee", "/srv/serve.py", stdin=HUB)
    host.run("systemd-run", "python3", "/srv/serve.py")
    wait_for(host, "test -s /srv/url")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/plain.yml").write_text("source: {repository: lab/plain}")
    variables = {
        "glmserve_model": "plain",
        "glmserve_download_environment": {"HF_HUB_DOWNLOAD_TIMEOUT": 600},  # outlasts the stall
        "python_env_path": "/srv/env",
        "model_store_endpoint": host.run("cat", "/srv/url"),
        "ansible_ssh_retries": 0,
    }

    with ThreadPoolExecutor() as pool:
        roles = {"roles": ["glmserve.deploy.model_store"]}
        output = pool.submit(play, roles, container=host, variables=variables)
        wait_for(host, "test -s /var/lib/glmserve/models/*/.model.safetensors.download")
        time.sleep(20)  # past the task's first report
        socket = Path.home() / ".ansible/cp" / host.id
        subprocess.run(["ssh", "-S", socket, "-O", "exit", host.address], check=True)
        host.run("touch", "/srv/release")

    assert re.search(r"Downloaded \S+ MiB of 8.0 MiB", output.result()), output.result()
    assert "The connection was lost" in output.result()
    host.run(
        "runuser", "-u", "glmserve", "--", "sh", "-c", "cat /var/lib/glmserve/models/*/config.json"
    )
