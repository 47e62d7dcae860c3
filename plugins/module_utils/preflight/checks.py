"""Preflight's checks. Each yields problems, worded with their remedies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..common.host import Host
from ..common.refusal import GIB, Refusal, gib
from ..common.sandbox import confined
from ..common.smi import Gpu
from ..nvidia import devices
from ..spec import Layout, Spec
from ..store.fit import WORKSPACE_BYTES
from ..store.request import Request

ENVIRONMENTS = "/opt/glmserve/envs"
ENVIRONMENT_BYTES = 10 * GIB
TOOLKIT_BYTES = 10 * GIB  # the packages and their contents
MEMORY_BYTES_PER_WORKER = 3 * GIB
SHARED_MEMORY_BYTES_PER_WORKER = GIB // 4  # vLLM's message queues, and NCCL's buffers
COMPILER_BYTES = 8 * GIB


def service_gpus(host: Host, layout: Layout) -> list[Gpu]:
    """The GPUs that the service would take."""
    return devices.service_gpus(host, layout.gpus, layout.visible_devices)


def smallest_memory(gpus: list[Gpu]) -> int:
    return min((gpu.total_mib for gpu in gpus), default=0) << 20


def check_system(host: Host) -> Iterator[str]:
    if host.machine != "x86_64":
        yield f"This host is {host.machine}, and the locked wheels are for x86_64. Use another."
    if not host.path("/usr/bin/apt-get").exists():
        yield f"This is {host.system}, and glmserve installs with apt. Use Ubuntu or Debian."
    if not host.path("/run/systemd/system").is_dir():
        yield "systemd is not running, and it is what runs the service. Use a host with systemd."


def check_sandbox(host: Host, sandbox: list[str]) -> Iterator[str]:
    """In a container that may not make namespaces, systemd fails a unit or drops its sandbox."""
    if not host.is_container or host.is_serving:
        return
    namespaces = [line for line in sandbox if line.startswith(("Protect", "Private"))]
    if host.run(*confined(namespaces, "test", "!", "-w", "/etc"))[0]:
        yield (
            "systemd cannot set up the service's sandbox in this container. Allow nesting and "
            "restart the guest: `pct set ID --features nesting=1` on Proxmox, or "
            "`security.nesting=true` on Incus and LXD."
        )


def check_memory(host: Host, workers: int) -> Iterator[str]:
    needed = (workers + 1) * MEMORY_BYTES_PER_WORKER
    if host.memory_bytes < needed:
        yield (
            f"The host, or its cgroup, has {gib(host.memory_bytes)} of memory, and vLLM needs "
            f"about {gib(needed)} for {workers} workers. Give it more."
        )


def check_shared_memory(host: Host, workers: int) -> Iterator[str]:
    _, size, free = host.disk("/dev/shm")
    room = size if host.is_serving else free  # the running service gives its share back
    needed = workers * SHARED_MEMORY_BYTES_PER_WORKER
    if workers > 1 and room < needed:
        yield (
            f"/dev/shm has {gib(room)} free, and {workers} workers talk through {gib(needed)} of "
            "it; when it fills they die of SIGBUS. Clear it, or `mount -o remount,size=16G "
            "/dev/shm`."
        )


def check_disk(host: Host, model: Request, toolkits: int) -> Iterator[str]:
    needs = [("/usr/local", "CUDA", toolkits * TOOLKIT_BYTES)]
    if not any(host.path(ENVIRONMENTS).glob("*")):
        needs.append((ENVIRONMENTS, "the Python environment", ENVIRONMENT_BYTES))
    try:
        needs.append((str(model.root), "the model", model.bytes_to_store()))
    except Refusal as error:
        yield str(error)
    by_device = defaultdict(list)
    for need in needs:
        if need[2]:
            by_device[host.disk(need[0])[0]].append(need)
    for shares in by_device.values():
        free = host.disk(shares[0][0])[2]
        if sum(size for _, _, size in shares) > free:
            listing = ", ".join(f"{gib(size)} for {what} in {path}" for path, what, size in shares)
            yield (
                f"One disk must take {listing}, and has {gib(free)} free. Free some space, or set "
                "model_store_path to a larger disk."
            )


def check_pci(host: Host, workers: int) -> Iterator[str]:
    """What can be known of the GPUs with no driver."""
    if len(host.gpus) >= workers:
        return
    if not host.pci_gpus and not host.gpus:
        yield (
            "There is no NVIDIA GPU on the PCI bus. In a virtual machine, pass the GPUs through. "
            "To serve a small model on the CPU, set glmserve_device: cpu."
        )
    elif len(host.pci_gpus) < workers:
        yield (
            f"The model asks for {workers} GPUs here, and the PCI bus has "
            f"{len(host.pci_gpus)} NVIDIA GPUs. Lower tensor-parallel-size or "
            "pipeline-parallel-size, or look for the missing cards with lspci."
        )
    # A spare card, such as one for the display, may be unusable.
    if sum(gpu.has_large_bar and gpu.driver != "vfio-pci" for gpu in host.pci_gpus) >= workers:
        return
    if unmapped := [gpu.address for gpu in host.pci_gpus if not gpu.has_large_bar]:
        yield (
            f"The firmware gave no address to the memory of {', '.join(unmapped)}, so no driver "
            "can use them. Turn on Above 4G Decoding and Resizable BAR and turn off CSM, or boot "
            "with pci=realloc. In a virtual machine, use UEFI with a larger 64-bit MMIO window."
        )
    if reserved := [gpu.address for gpu in host.pci_gpus if gpu.driver == "vfio-pci"]:
        yield (
            f"{', '.join(reserved)} are bound to vfio-pci, for passing to a virtual machine. "
            "Remove the binding, or deploy inside that machine."
        )


def check_nodes(host: Host) -> Iterator[str]:
    """On a whole machine the driver makes its nodes on demand; a container has what it is given."""
    if host.is_container and host.loaded_version and (nodes := host.unusable_nodes()):
        yield (
            f"These device nodes cannot be used: {', '.join(nodes)}. nvidia-uvm's major number can "
            "change when the outer host boots. Run `nvidia-modprobe -u -c 0` there before this "
            "container starts, and pass the nodes by path (Proxmox: dev0: /dev/nvidia-uvm)."
        )


def check_gpus(host: Host, layout: Layout) -> Iterator[str]:
    """What can be known once nvidia-smi works."""
    gpus, workers = service_gpus(host, layout), layout.gpus
    if problem := devices.hung_firmware(host, gpus, workers):
        yield problem
        return
    if len(gpus) < workers:
        if layout.visible_devices is not None and len(host.gpus) >= workers:
            remedy = "List more in CUDA_VISIBLE_DEVICES."
        elif len(host.pci_gpus) < workers:
            return  # check_pci has said so
        elif host.is_container:
            remedy = "Pass every /dev/nvidiaN into this container."
        else:
            remedy = "`dmesg | grep NVRM` says why the driver dropped the others."
        yield (
            f"The model asks for {workers} GPUs here and the PCI bus has "
            f"{len(host.pci_gpus)} GPUs, but the service would see {len(gpus)}. {remedy}"
        )
        return
    numbers = {gpu.uuid: gpu.number for gpu in gpus}
    if users := [each for each in host.foreign_gpu_processes if each.uuid in numbers]:
        listing = ", ".join(
            f"{each.name} (pid {each.pid}, {each.memory_mib} MiB on GPU {numbers[each.uuid]})"
            for each in users
        )
        yield (
            f"GPUs are in use by {listing}, and vLLM takes nearly all of each GPU's memory. Stop "
            "them, or choose other GPUs with CUDA_VISIBLE_DEVICES in vllm_service_environment."
        )


def check_capacity(host: Host, spec: Spec) -> Iterator[str]:
    """A first look, from the profile's size. The store checks exactly, from the headers."""
    gpus, shares = service_gpus(host, spec.layout), spec.layout.ranks * spec.layout.stages
    offloaded = spec.service.flags.get("cpu-offload-gb") or 0
    each = (spec.model.source.get("size_gib", 0) / shares - offloaded) * GIB
    smallest = smallest_memory(gpus)
    if smallest and each + WORKSPACE_BYTES > smallest:
        card = min(gpus, key=lambda gpu: gpu.total_mib)
        yield (
            f"The weights do not fit: each of {shares} GPUs would hold {gib(each)}, and the "
            f"smallest has {gib(smallest)} (GPU {card.number}, {card.name}). Use more GPUs or a "
            "smaller model, or choose others with CUDA_VISIBLE_DEVICES."
        )


def build_jobs(host: Host, memory_bytes: int) -> int:
    """Left alone, a CUDA build starts a compiler on every core and runs the host out of memory."""
    return max(1, min(host.cores, memory_bytes // COMPILER_BYTES))
