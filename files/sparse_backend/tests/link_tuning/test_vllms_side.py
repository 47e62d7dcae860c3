"""That vLLM acts on what a tuning chooses, and binds its workers. The GPUs are stand-ins."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from vllm.config import ParallelConfig
from vllm.distributed.device_communicators import custom_all_reduce
from vllm.entrypoints.common.startup import cli_env_setup
from vllm.utils import numa_utils

from devtools.server import rendered
from sparse_backend.patches.peer_all_reduce import PEER_ALL_REDUCE, as_chosen


class ChosenError(Exception):
    """Raised where vLLM has decided to use its own all-reduce, and turns to the GPU."""


@pytest.mark.parametrize(
    ("ranks", "choice", "is_used"),
    [(8, "", False), (8, "1", True), (2, "", True), (2, "0", False)],
)
def test_vllms_own_all_reduce_on_pcie_follows_the_choice(monkeypatch, ranks, choice, is_used):
    def chosen():
        raise ChosenError

    pcie = SimpleNamespace(
        is_fully_connected=lambda gpus: False,
        visible_device_id_to_physical_device_id=lambda index: index,
        **dict.fromkeys(("is_cuda", "is_cuda_alike", "get_device_capability"), lambda: True),
        **dict.fromkeys(("is_rocm", "is_device_capability_family"), lambda *_: False),
    )
    group = SimpleNamespace(
        Backend=torch.distributed.Backend,
        get_world_size=lambda group: ranks,
        **dict.fromkeys(("get_backend", "get_rank", "all_gather"), lambda *_, **__: 0),
    )
    one_host = custom_all_reduce.SymmetricMemoryTopology.INTRA_NODE
    for name, value in {
        "current_platform": pcie,
        "dist": group,
        "custom_ar": True,
        "ops": SimpleNamespace(meta_size=chosen),
        "get_symmetric_memory_topology": lambda group: one_host,
        "_can_p2p": lambda rank, ranks: True,
    }.items():
        monkeypatch.setattr(custom_all_reduce, name, value)
    monkeypatch.setenv(PEER_ALL_REDUCE, choice)
    kind = custom_all_reduce.CustomAllreduce
    made = kind.__new__(kind)
    try:
        as_chosen(kind.__init__)(made, None, "cuda:0")
    except ChosenError:
        assert is_used
        made.disabled = True
    else:
        assert made.disabled and not is_used
    assert custom_all_reduce.current_platform is pcie


def test_with_numactl_a_deployments_workers_are_bound_to_their_gpus_nodes(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["GlmMoeDsaForCausalLM"]}')
    settings = rendered(tmp_path, "gpu", {})
    assert not {"numa-bind", "device-ids"} & settings["flags"].keys()
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)} | settings["environment"])
    cli_env_setup()
    monkeypatch.setattr(numa_utils, "_is_auto_numa_available", lambda **_: True)
    monkeypatch.setattr(numa_utils, "get_auto_numa_nodes", lambda: [0, 1])
    monkeypatch.setattr("vllm.platforms.current_platform.device_count", lambda: 2, raising=False)
    monkeypatch.setattr(numa_utils, "Path", lambda name: Path("/sys/devices/system/cpu/online"))

    def config():
        return ParallelConfig(tensor_parallel_size=2, distributed_executor_backend="mp", nnodes=1)

    assert not numa_utils.resolve_numa_bind(config())
    (tmp_path / "numactl").symlink_to("/bin/true")
    assert numa_utils.resolve_numa_bind(bound := config())
    assert numa_utils._get_numactl_worker_args(bound, 1) == "--cpunodebind=1 --preferred=1"
