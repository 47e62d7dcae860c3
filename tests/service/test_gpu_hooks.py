"""The unit's GPU hooks, with a script standing in for nvidia-smi."""

import os

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.nvidia import devices

NVIDIA_SMI = """#!/bin/sh
case $1 in --query-compute-apps*) echo "4711, trainer"; exit;; esac
echo call >> "$0.calls"
[ $(wc -l < "$0.calls") -le 2 ] && dying=90000 || dying=3
echo "0, GPU-aa, RTX PRO 6000, $dying, 97887"
echo "1, GPU-bb, RTX PRO 6000, 3, 97887"
echo "2, GPU-cc, RTX PRO 6000, 50000, 97887"
"""


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_a_start_waits_for_a_dying_worker_but_not_for_gpus_that_it_does_not_use(tmp_path):
    devices.wait_until_free(count=2, share=0.9)
    assert len((tmp_path / "nvidia-smi.calls").read_text().split()) == 3


@pytest.mark.parametrize("visible", ["2,1", "GPU-cc"])
def test_an_occupied_gpu_is_named_with_its_user(monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(Refusal, match=r"GPU 2 has 50000 of 97887 MiB in use, by: 4711, trainer"):
        devices.wait_until_free(count=1, share=0.9, seconds=0)
    devices.wait_until_free(count=1, share=0.4, seconds=0)


def test_a_missing_device_node_is_named(tmp_path):
    (tmp_path / "nvidiactl").touch()
    with pytest.raises(Refusal, match=r"cannot open .*nvidia-uvm"):
        devices.open_device_nodes(tmp_path)
