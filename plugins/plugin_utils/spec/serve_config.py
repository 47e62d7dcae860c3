"""The flags and environment that `vllm serve` runs with. Needs only the standard library."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomllib

PLUGIN = Path(__file__).parents[3] / "files/sparse_backend"
SUPPORT = tomllib.loads((PLUGIN / "src/sparse_backend/support.toml").read_text("utf-8"))

GGUF_FLAGS = {"load-format": "glm_gguf", "quantization": "glm_gguf"}
SPARSE_ATTENTION_FLAGS = {"attention-backend": "CUSTOM", "block-size": 64}
# Left alone, vLLM picks other kernels on sm_120 than on the GPUs that the plugin is tested on.
SPARSE_ATTENTION_GPU_FLAGS = {
    "kernel-config": {
        "sparse_indexer_topk_backend": "persistent",
        "enable_flashinfer_autotune": False,
    }
}
MTP_FLAGS = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 1}}
CPU_FLAGS = {
    "dtype": "float32",
    "enforce-eager": True,
    "block-size": 64,
    "kv-cache-memory-bytes": 512 << 20,
}
IMPLIED_FLAGS = (
    GGUF_FLAGS | SPARSE_ATTENTION_FLAGS | SPARSE_ATTENTION_GPU_FLAGS | MTP_FLAGS | CPU_FLAGS
).keys()

COMMON_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
}
GPU_ENVIRONMENT = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "VLLM_USE_FLASHINFER_SAMPLER": "0"}
# In a private network namespace NCCL still finds RoCE cards, and fails on them.
ONE_HOST_ENVIRONMENT = {"NCCL_IB_DISABLE": "1", "NCCL_NET_DISABLE_INTRA": "1"}
CPU_ENVIRONMENT = {
    "SPARSE_BACKEND_CPU": "1",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_WAIT_POLICY": "PASSIVE",
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # saves importing vLLM again in each process
}


def render_flags(
    *,
    model: Mapping[str, Any],
    device: str,
    name: str,
    socket: str,
    flags: Mapping[str, Any] | None = None,
    p2p: bool = True,
    group: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A mapping for `vllm serve --config`.

    `flags` win over what the model and the device need, and a null removes one.
    `group` has the `members`, their `port`, and this host's `rank`.
    """
    on_gpu = device == "gpu"
    sparse = model["architecture"] in {each["architecture"] for each in SUPPORT["models"]}
    layers: list[tuple[bool, Mapping[str, Any]]] = [
        (True, {"model": model["path"], "uds": socket, "served-model-name": name}),
        (True, {"disable-access-log-for-endpoints": "/health,/metrics"}),
        (model["format"] == "gguf", GGUF_FLAGS),
        (sparse, SPARSE_ATTENTION_FLAGS),
        (sparse and on_gpu, SPARSE_ATTENTION_GPU_FLAGS),
        (model["has_mtp"] and on_gpu, MTP_FLAGS),
        (not on_gpu, CPU_FLAGS),
        (not p2p, {"disable-custom-all-reduce": True}),
        (True, _group_flags(**group) if group else {}),
        (True, flags or {}),
    ]
    chosen = merged([layer for applies, layer in layers if applies])
    return {name: value for name, value in chosen.items() if value is not None}


def _group_flags(members: Sequence[Mapping[str, str]], rank: int, port: int) -> dict[str, Any]:
    return {
        "distributed-executor-backend": "mp",
        "nnodes": len(members),
        "node-rank": rank,
        "master-addr": members[0]["address"],
        "master-port": port,
        "headless": True if rank else None,
    }


def render_environment(
    *,
    device: str,
    cache: str,
    cuda_home: str | None = None,
    p2p: bool = True,
    start_timeout: int = 3600,
    group_address: str | None = None,
    group_interface: str = "",
) -> dict[str, str]:
    if device not in ("gpu", "cpu"):
        raise ValueError(f"glmserve_device is {device!r}. Set it to gpu or cpu.")
    on_gpu = device == "gpu"
    in_a_group = {
        "VLLM_HOST_IP": group_address or "",
        "GLOO_SOCKET_IFNAME": group_interface,
        "NCCL_SOCKET_IFNAME": f"={group_interface}",  # without the sign, eth1 also means eth10
    }
    return {
        **COMMON_ENVIRONMENT,
        **(GPU_ENVIRONMENT if on_gpu else CPU_ENVIRONMENT),
        **(in_a_group if group_address else ONE_HOST_ENVIRONMENT if on_gpu else {}),
        **({"CUDA_HOME": cuda_home} if cuda_home else {}),
        **({} if p2p else {"NCCL_P2P_DISABLE": "1"}),
        # Triton, Humming and vLLM all keep their compiled kernels below HOME.
        "HOME": cache,
        "PYTHONPYCACHEPREFIX": f"{cache}/pycache",
        "VLLM_ENGINE_READY_TIMEOUT_S": str(start_timeout),
    }


def merged(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Later layers win, and mappings merge by key."""
    flags: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            extends = isinstance(value, Mapping) and isinstance(flags.get(name), Mapping)
            flags[name] = {**flags[name], **value} if extends else value
    return flags
