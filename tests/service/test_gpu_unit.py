"""The unit as it is rendered for GPUs, under real systemd.

Stand-ins: plain files for the device nodes, and scripts for nvidia-smi, Python and vLLM.
"""

import pytest
import yaml

from testbed.container import Container
from testbed.machine import smi_row
from testbed.observe import status
from testbed.site import Site

pytestmark = [pytest.mark.server, pytest.mark.slow]

STAND_INS = """
useradd --system glmserve
mkdir -p /srv/env/bin /srv/plugin /srv/model /var/cache/glmserve
touch /srv/env/.complete /srv/plugin/.complete
touch -d @0 /srv/model/weights
echo '{"files": {"weights": {"stamp": [0, 0]}}}' > /srv/model/manifest.json
ln -s /bin/true /srv/env/bin/python
printf '#!/bin/sh\\necho "RuntimeError: reached vLLM with $CUDA_HOME"' > /srv/env/bin/vllm
printf '#!/bin/sh\\ncat /srv/gpus' > /usr/bin/nvidia-smi
mount -t tmpfs none /proc/driver
mkdir /proc/driver/nvidia
echo "NVRM version: NVIDIA UNIX Open Kernel Module  620.70.06  " > /proc/driver/nvidia/version
chmod +x /srv/env/bin/vllm /usr/bin/nvidia-smi
install -m 666 /dev/null /dev/nvidiactl
install -m 666 /dev/null /dev/nvidia-uvm
install -m 600 /dev/null /dev/nvidia0
"""
START_AGAIN = """
cp /opt/glmserve/releases/*/vllm.service /run/systemd/system
systemctl daemon-reload
! systemctl restart vllm
sleep 2
"""
FACTS = {
    "glmserve_device": "gpu",
    "glmserve_model": "glm-5-q4",
    "glmserve_download_environment": {},
    "cuda_toolkit_home": "/usr/local/cuda-13.3",
    "python_env_path": "/srv/env",
    "sparse_backend_path": "/srv/plugin",
    "model_store_model": {
        "id": "a",
        "path": "/srv/model",
        "format": "gguf",
        "architecture": "GlmMoeDsaForCausalLM",
        "has_mtp": True,
    },
}


@pytest.fixture
def host():
    container = Container("gpu-unit").create("trixie")
    container.run("sh", "-ec", STAND_INS)
    container.run("tee", "/srv/gpus", stdin=smi_row(0))
    yield container
    container.remove()


def test_vllm_starts_only_once_the_service_can_open_every_gpu(host, tmp_path):
    site, playbook = Site(str(tmp_path)), tmp_path / "play.yml"
    site.inventory.write_text(yaml.safe_dump({"gpu": {"hosts": {"a": host.host_variables()}}}))
    steps = [("vllm_service", "release"), ("gateway", "main"), ("vllm_service", "main")]
    tasks = [{"import_role": {"name": f"glmserve.deploy.{r}", "tasks_from": t}} for r, t in steps]
    playbook.write_text(yaml.safe_dump([{"hosts": "gpu", "become": True, "tasks": tasks}]))

    assert "cannot open /dev/nvidia0" in site.play(str(playbook), fails=True, **FACTS)
    host.run("chmod", "666", "/dev/nvidia0")
    output = site.play(str(playbook), fails=True, **FACTS)
    assert "reached vLLM with /usr/local/cuda-13.3" in output
    assert "vLLM stopped before it was ready" in output

    flags = yaml.safe_load(host.run("sh", "-c", "cat /opt/glmserve/releases/*/serve.yaml"))
    assert (flags["tensor-parallel-size"], flags["attention-backend"]) == (8, "CUSTOM")
    assert '"gpus": 8' in host.run("sh", "-c", "cat /opt/glmserve/releases/*/manifest.json")

    host.run("tee", "/srv/gpus", stdin=smi_row(0, recovery="Reset"))
    assert "The host needs a reboot: GPU 0" in site.play(str(playbook), fails=True, **FACTS)

    # As when the watchdog restarts a proved release: systemd must not try for ever.
    host.run("sh", "-ec", START_AGAIN)
    assert host.run("systemctl", "show", "--value", "--property=SubState", "vllm") in (
        "dead",
        "failed",
    )
    assert status(host)["health"] == "needs a reboot"
