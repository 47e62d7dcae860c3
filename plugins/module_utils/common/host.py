"""What a host is like, read from /proc, /sys and a few commands. Nothing here changes it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from . import smi as nvidia_smi
from .smi import Gpu, GpuProcess

SERVICE = "vllm.service"
COMMAND_SECONDS = 30
NOT_FOUND, TIMED_OUT = 127, 124  # statuses, as a shell gives them
NVIDIA, MELLANOX = "0x10de", "0x15b3"
RIVAL_MODULES, RIVAL_DRIVERS = ("nouveau", "nova_core"), ("nouveau", "novacore", "nova-core")
FIRST_BLACKWELL_DEVICE = 0x2900
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
VERSION = re.compile(r"\b\d{3}\.\d+(?:\.\d+)?\b")


class PciGpu(NamedTuple):
    address: str
    blackwell: bool
    driver: str
    has_large_bar: bool
    iommu: str


@dataclass
class Host:
    root: Path = Path("/")

    def run(self, *command: str) -> tuple[int, str]:
        try:
            result = subprocess.run(
                command,
                capture_output=True,
                text=True,
                timeout=COMMAND_SECONDS,
                env={**os.environ, "LC_ALL": "C"},
            )
        except OSError as error:
            return NOT_FOUND, str(error)
        except subprocess.TimeoutExpired:
            return TIMED_OUT, f"{command[0]} did not answer in {COMMAND_SECONDS} s"
        return result.returncode, result.stdout + (result.stderr if result.returncode else "")

    def path(self, name: str | Path) -> Path:
        return self.root / str(name).lstrip("/")

    def read(self, name: str | Path) -> str:
        return self.read_bytes(name).decode(errors="replace").strip()

    def read_bytes(self, name: str | Path) -> bytes:
        return _read(self.path(name))

    @cached_property
    def system(self) -> str:
        """Such as `ubuntu 24.04` or `debian 13`."""
        fields = dict(re.findall(r'^(\w+)="?([^"\n]*)', self.read("/etc/os-release"), re.M))
        return f"{fields.get('ID', 'unknown')} {fields.get('VERSION_ID', '')}".strip()

    @property
    def machine(self) -> str:
        return os.uname().machine

    @property
    def kernel(self) -> str:
        return self.read("/proc/sys/kernel/osrelease")

    @property
    def newest_kernel(self) -> str:
        """DKMS builds for it too, and the next boot starts it."""
        installed = [each.name.partition("-")[2] for each in self.path("/boot").glob("vmlinuz-*")]
        return max(
            [self.kernel, *installed], key=lambda name: [*map(int, re.findall(r"\d+", name))]
        )

    @property
    def kernel_compiler(self) -> str | None:
        """Such as `gcc-12`. A module must be built with it."""
        found = re.search(r"\bgcc-\d+\b", self.read("/proc/version"))
        return found[0] if found else None

    @property
    def numa_nodes(self) -> int:
        return len(list(self.path("/sys/devices/system/node").glob("node[0-9]*")))

    @property
    def is_container(self) -> bool:
        return self.path("/run/systemd/container").exists()

    @cached_property
    def is_serving(self) -> bool:
        state = self.run("systemctl", "is-active", SERVICE)[1].strip()
        return state in ("active", "activating", "reloading", "deactivating")

    @cached_property
    def packages(self) -> dict[str, str]:
        """The version of each installed package."""
        listing = self.run("dpkg-query", "-Wf", "${db:Status-Status} ${Package} ${Version}\n")[1]
        return dict(re.findall(r"^installed (\S+) (\S+)$", listing, re.M))

    def _pci_devices(self, vendor: str, kind: str) -> list[Path]:
        return [
            device
            for device in sorted(self.path("/sys/bus/pci/devices").glob("*"))
            if _read(device / "vendor").decode().strip() == vendor
            and _read(device / "class").decode().startswith(kind)
        ]

    @cached_property
    def pci_gpus(self) -> list[PciGpu]:
        gpus = []
        for device in self._pci_devices(NVIDIA, "0x03"):
            # The BAR that maps the GPU's memory is the first prefetchable one. Firmware that has
            # no room for it leaves it at address 0.
            bars = [line.split() for line in _read(device / "resource").splitlines()[1:3]]
            gpus.append(
                PciGpu(
                    address=device.name,
                    blackwell=int(_read(device / "device"), 16) >= FIRST_BLACKWELL_DEVICE,
                    driver=(device / "driver").resolve().name.replace("driver", ""),
                    has_large_bar=not bars or any(int(bar[0], 16) for bar in bars),
                    iommu=_read(device / "iommu_group/type").decode().strip(),
                )
            )
        return gpus

    @property
    def has_nvswitch(self) -> bool:
        return bool(self._pci_devices(NVIDIA, "0x0680")) or self.has_nvlink_bridges

    @cached_property
    def has_nvlink_bridges(self) -> bool:
        """From HGX B200 on, the switches hide behind ConnectX functions marked SW_MNG."""
        return any(b"SW_MNG" in _read(each / "vpd") for each in self._pci_devices(MELLANOX, "0x02"))

    @property
    def rival_modules(self) -> list[str]:
        """The kernel's own drivers for NVIDIA's cards, if they are loaded."""
        return [name for name in RIVAL_MODULES if self.path(f"/sys/module/{name}").exists()]

    @property
    def rival_holds_a_gpu(self) -> bool:
        return any(gpu.driver.lower() in RIVAL_DRIVERS for gpu in self.pci_gpus)

    @property
    def loaded_version(self) -> str | None:
        return _version(self.read("/proc/driver/nvidia/version"))

    @property
    def module_is_open(self) -> bool:
        return "Open Kernel Module" in self.read("/proc/driver/nvidia/version")

    @cached_property
    def disk_version(self) -> str | None:
        """The module that the next boot of this kernel would load."""
        for name in ("nvidia", "nvidia-current-open", "nvidia-current"):
            status, output = self.run("modinfo", "-F", "version", name)
            if not status:
                return _version(output)
        return None

    @cached_property
    def library_version(self) -> str | None:
        found = re.search(r"libcuda\.so\.1 \(.*64.*\) => (\S+)", self.run("ldconfig", "-p")[1])
        named = _version(self.path(found[1]).resolve().name) if found else None
        # A library that a container runtime mounts may have no version in its name. nvidia-smi
        # works only when libraries and module agree.
        return named or (self.loaded_version if found and self.gpus else None)

    @cached_property
    def smi(self) -> tuple[int, str]:
        """Not run without a loaded module, since nvidia-smi would load one."""
        if not self.loaded_version:
            return 9, "no NVIDIA kernel module is loaded"
        return self.run("nvidia-smi", nvidia_smi.GPU_QUERY, nvidia_smi.CSV)

    @property
    def gpus(self) -> list[Gpu]:
        return nvidia_smi.gpus(self.smi[1])

    @property
    def gpu_processes(self) -> list[GpuProcess]:
        query = ("nvidia-smi", nvidia_smi.PROCESS_QUERY, nvidia_smi.CSV)
        return nvidia_smi.processes(self.run(*query)[1]) if self.gpus else []

    @property
    def foreign_gpu_processes(self) -> list[GpuProcess]:
        # In a container, nvidia-smi may give the outer host's pids: the service's cannot be told.
        if self.is_container and self.is_serving:
            return []
        return [
            each
            for each in self.gpu_processes
            if SERVICE not in self.read(f"/proc/{each.pid}/cgroup")
        ]

    def unusable_nodes(self) -> list[str]:
        """Device nodes that CUDA needs and that cannot be opened, each with the reason."""
        nodes = [self.path("/dev/nvidiactl"), self.path("/dev/nvidia-uvm")]
        faults = []
        for node in nodes + sorted(self.path("/dev").glob("nvidia[0-9]*")):
            try:
                os.close(os.open(node, os.O_RDWR))
                if node.is_file():  # what LXC leaves when the host's node was not there to bind
                    faults.append(f"/dev/{node.name} (an empty file, not a device)")
            except OSError as error:
                faults.append(f"/dev/{node.name} ({error.strerror})")
        return faults

    @property
    def secure_boot(self) -> bool:
        return self.read_bytes(SECURE_BOOT)[4:] == b"\x01"  # after four bytes of attributes

    def is_enrolled(self, certificate: str) -> bool:
        key = self.read_bytes(certificate)
        return bool(key) and key in self.read_bytes("/sys/firmware/efi/mok-variables/MokListRT")

    def _meminfo(self, field: str) -> int:
        found = re.search(rf"^{field}:\s+(\d+)", self.read("/proc/meminfo"), re.M)
        return int(found[1]) << 10 if found else 0

    @cached_property
    def memory_bytes(self) -> int:
        """The host's memory, or less where a cgroup around this process limits it."""
        limits = [self._meminfo("MemTotal")]
        for controller, group in re.findall(
            r"^\d+:(memory|):(.*)$", self.read("/proc/self/cgroup"), re.M
        ):
            name = "memory.limit_in_bytes" if controller else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                limit = self.read(f"/sys/fs/cgroup/{controller}/{folder}/{name}")
                limits += [int(limit)] if limit.isdigit() else []
        return min(limits)

    @property
    def available_memory_bytes(self) -> int:
        return min(self._meminfo("MemAvailable"), self.memory_bytes)

    @property
    def cores(self) -> int:
        return len(os.sched_getaffinity(0))

    def disk(self, name: str | Path) -> tuple[int, int, int]:
        """The device, size and free bytes of the file system that holds, or would hold, a path."""
        path = self.path(name)
        existing = next(each for each in (path, *path.parents) if each.exists())
        usage = shutil.disk_usage(existing)
        return existing.stat().st_dev, usage.total, usage.free


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _version(text: str) -> str | None:
    found = VERSION.search(text)
    return found[0] if found else None
