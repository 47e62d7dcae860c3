"""A stand-in for a GPU host: a tree of /proc and /sys files, and answers to commands."""

from dataclasses import dataclass, field
from pathlib import Path

from ansible_collections.glmserve.deploy.plugins.module_utils.common import host

DEVICE, CARD = "0x2bb5", "NVIDIA RTX PRO 6000 Blackwell Server Edition"


def smi_row(
    number: int,
    name: str = CARD,
    total: object = 97887,
    used: object = 3,
    recovery: str = "None",
    address: str | None = None,
    link: tuple[int, ...] = (5, 5, 16, 16),
) -> str:
    """A GPU's line in the answer of nvidia-smi."""
    bus = f"00000000:{address or f'{number:02x}:00.0'}".upper()
    cells = (number, f"GPU-{number}abc", bus, total, used, *link, recovery, name)
    return ", ".join(map(str, cells)) + "\n"


@dataclass
class Machine(host.Host):
    answers: dict[str, str] = field(default_factory=dict)  # by the start of a command line
    failures: dict[str, int] = field(default_factory=dict)  # statuses other than 1, by program
    disks: dict[str, int] = field(default_factory=dict)  # free bytes, by mount point

    @classmethod
    def bare(cls, root: Path, system: str = "ubuntu 24.04", gpus: int = 8) -> Machine:
        machine = cls(root, disks={"/": 2 << 40, "/dev/shm": 1 << 38})
        name, version = system.split()
        machine.write("/etc/os-release", f'ID={name}\nID_LIKE=debian\nVERSION_ID="{version}"\n')
        machine.write("/proc/sys/kernel/osrelease", "6.8.0-90-generic\n")
        machine.write("/proc/meminfo", f"MemTotal: {1 << 29} kB\nMemAvailable: {1 << 28} kB\n")
        machine.write("/usr/bin/apt-get", "")
        machine.answers["systemd-run --quiet --pipe --wait"] = ""
        machine.path("/run/systemd/system").mkdir(parents=True)
        for number in range(gpus):
            machine.add_device(number, host.NVIDIA, "0x030200")
        return machine

    def write(self, name: str, text: str) -> None:
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_text(text)

    def add_device(self, bus: int, vendor: str, kind: str, bar: int = 0x2000000000) -> str:
        folder = f"/sys/bus/pci/devices/0000:{bus:02x}:00.0"
        resources = "".join(f"{start:#018x} 0x0 0x0\n" for start in (0xF0000000, bar, 0, 0))
        files = {"vendor": vendor, "class": kind, "device": DEVICE, "resource": resources}
        for name, text in files.items():
            self.write(f"{folder}/{name}", f"{text}\n")
        return folder

    def with_driver(
        self,
        loaded: str = "590.48.01",
        installed: str | None = None,
        is_open: bool = True,
        gpus: int = 8,
    ) -> Machine:
        kind = "Open Kernel Module for x86_64" if is_open else "x86_64 Kernel Module"
        self.write("/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {kind}  {loaded}  \n")
        self.with_files(installed or loaded)
        rows = [smi_row(number) for number in range(gpus)]
        if rows and installed in (None, loaded):
            self.answers["nvidia-smi --query-gpu"] = "".join(rows)
        self.path("/dev").mkdir(exist_ok=True)
        for node in ("nvidiactl", "nvidia-uvm", "nvidia0"):
            self.path(f"/dev/{node}").symlink_to("/dev/null")
        return self

    def with_files(self, version: str) -> Machine:
        """The driver is on disk, whatever is loaded."""
        self.write(f"/usr/lib/libcuda.so.{version}", "")
        self.path("/usr/lib/libcuda.so.1").symlink_to(f"libcuda.so.{version}")
        self.answers["ldconfig"] = "\tlibcuda.so.1 (libc6,x86-64) => /usr/lib/libcuda.so.1\n"
        self.answers["modinfo -F version nvidia"] = f"{version}\n"
        return self

    def run(self, *command: str) -> tuple[int, str]:
        for start, answer in self.answers.items():
            if " ".join(command).startswith(start):
                return 0, answer
        return self.failures.get(command[0], 1), ""

    def disk(self, name: str | Path) -> tuple[int, int, int]:
        mount = max((each for each in self.disks if str(name).startswith(each)), key=len)
        return hash(mount), 2 * self.disks[mount], self.disks[mount]
