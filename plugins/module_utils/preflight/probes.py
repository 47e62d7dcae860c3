"""Runs the GPU probes in the service's sandbox, and words what they find."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Iterator

from ..common.host import Host
from ..common.records import Record
from ..common.sandbox import before_a_release, confined
from ..nvidia.devices import create_device_nodes

P2P_REMEDY = "or set vllm_service_p2p: false, which turns peer access off for NCCL and for vLLM."
PYTORCH_ADVICE = "CUDA kernel errors might be"  # how to debug PyTorch, which is not the problem
INCLUDE_FOLDER = "import sysconfig; print(sysconfig.get_path('include'))"


def check_compiler(host: Host, python: str) -> Iterator[str]:
    """Triton builds a small C module the first time it launches a kernel."""
    include = host.run(python, "-c", INCLUDE_FOLDER)[1].strip()
    if not host.path(f"{include}/Python.h").exists():
        yield f"Python.h is not in {include}, so Triton cannot start. Install Python's headers."
    if not (shutil.which("gcc") or shutil.which("clang")):
        yield "There is no C compiler, so Triton cannot start. Install gcc."


def run_probes(
    script: str, python: str, sandbox: list[str], arguments: list[str], environment: dict[str, str]
) -> Record:
    create_device_nodes()
    with before_a_release(sandbox, environment, {"gpu_probe.py": script}) as properties:
        command = confined(properties, python, "gpu_probe.py", *arguments)
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not result.stdout:
        error = result.stderr[-1000:] or f"its unit ended with status {result.returncode}"
        return {"steps": [{"probe": "start", "devices": [], "error": error}]}
    return dict(json.loads(result.stdout))


def explain(report: Record, host: Host) -> Iterator[str]:
    """One problem for each kind of probe that failed, however many GPUs it failed on."""
    failures: dict[str, list[Record]] = {}
    for step in report["steps"]:
        if "error" in step:
            failures.setdefault(step["probe"], []).append(step)
    for probe, steps in failures.items():
        error = steps[0]["error"].split(PYTORCH_ADVICE)[0].strip().rstrip(".")
        where = ", ".join(" to ".join(step["devices"]) for step in steps[:8])
        where = where.replace("cuda:", "GPU ") + (" and more" if len(steps) > 8 else "")
        if probe == "start":
            yield f"PyTorch does not start in the serving environment: {error}."
        elif probe == "kernel":
            yield f"CUDA cannot run a kernel on {where}: {error}. {_kernel_remedy(error, host)}"
        elif probe == "copy":
            yield f"A copy fails from {where}: {error}. {_peer_remedy(host)} {P2P_REMEDY}"
        else:
            yield f"An all-reduce over the GPUs fails: {error}. {_peer_remedy(host)} {P2P_REMEDY}"


def _kernel_remedy(error: str, host: Host) -> str:
    if "802" in error or "not yet initialized" in error:
        return "NVSwitch systems need Fabric Manager: see `systemctl status nvidia-fabricmanager`."
    if "out of memory" in error or "busy" in error:
        return "Something else holds the GPU; look with nvidia-smi."
    if "invalid device ordinal" in error:
        return "CUDA sees fewer GPUs than nvidia-smi: check CUDA_VISIBLE_DEVICES, and MIG mode."
    if "no kernel image" in error:
        return "This GPU is too old for vLLM's PyTorch."
    if nodes := host.unusable_nodes():
        return f"Check these device nodes: {', '.join(nodes)}."
    return (
        "If the service user may open /dev/nvidia*, the usual cause is HMM in nvidia_uvm: put "
        "`options nvidia_uvm uvm_disable_hmm=1` in /etc/modprobe.d/uvm.conf and reboot."
    )


def _peer_remedy(host: Host) -> str:
    if any(gpu.iommu.startswith("DMA") for gpu in host.pci_gpus):
        return "The IOMMU is in translated mode, which breaks peer access. Boot with iommu=pt,"
    return "PCIe ACS or an IOMMU is the usual cause. Turn them off in the firmware,"
