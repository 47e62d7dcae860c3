"""The unit's GPU hooks, with a script standing in for nvidia-smi."""

import os

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.agent import status
from ansible_collections.glmserve.deploy.plugins.module_utils.common.host import Host
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.nvidia import devices

from testbed.machine import smi_row

NVIDIA_SMI = f"""#!/bin/sh
case $1 in --query-compute-apps*) echo "GPU-2abc, 4711, 49997, trainer"; exit;; esac
echo call >> "$0.calls"
[ $(wc -l < "$0.calls") -le 2 ] && dying=90000 || dying=3
printf "{smi_row(0, used="$dying")}{smi_row(1)}{smi_row(2, used=50000)}"
printf "{smi_row(3, total="[N/A]", used="[Insufficient Permissions]")}"
"""


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(Host, "loaded_version", "620.70.06")


def test_a_start_waits_for_a_dying_worker_but_not_for_gpus_that_it_does_not_use(tmp_path):
    devices.wait_until_free(2, None, share=0.9)
    assert len((tmp_path / "nvidia-smi.calls").read_text().split()) == 3


@pytest.mark.parametrize("visible", ["2,1", "GPU-2a"])
def test_an_occupied_gpu_is_named_with_its_user(visible):
    with pytest.raises(
        Refusal, match=r"GPU 2 has 50000 of 97887 MiB in use, by: trainer .pid 4711"
    ):
        devices.wait_until_free(1, visible, share=0.9, seconds=0)
    devices.wait_until_free(1, visible, share=0.4, seconds=0)


def test_words_in_place_of_numbers_stop_neither_a_start_nor_the_status():
    devices.wait_until_free(2, "1,3", share=0.9, seconds=0)
    memory = [(gpu["used_mib"], gpu["total_mib"]) for gpu in status._gpus()]
    assert memory[2:] == [(50000, 97887), (None, None)]


def test_a_missing_device_node_is_named(tmp_path):
    (tmp_path / "nvidiactl").touch()
    with pytest.raises(Refusal, match=r"cannot open .*nvidia-uvm"):
        devices.open_device_nodes(tmp_path)
