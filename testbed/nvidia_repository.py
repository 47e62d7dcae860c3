"""A stand-in for NVIDIA's apt repository: its names, dependencies and pins, signed, with no driver.

The packages hold just enough for a host to look as it would with the real ones.
"""

import hashlib
import subprocess
import tempfile
from collections.abc import Iterator
from email.utils import formatdate
from pathlib import Path
from typing import NamedTuple

from .machine import smi_row

DRIVERS = ("580.95.05", "590.48.01", "595.71.05", "620.70.06")
TOOLKITS = ("12.8", "13.1", "13.3")
UNBUILDABLE = "595.71.05"  # with real DKMS
LIBRARIES = "usr/lib/x86_64-linux-gnu"
UNITS = "usr/lib/systemd/system"
PIN = "Package: src:nvidia-graphics-drivers:any\nPin: version {version}*\nPin-Priority: 1000\n"
UNIT = """[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/bin/test -e /proc/driver/nvidia/version
[Install]
WantedBy=multi-user.target
"""
NVIDIA_SMI = """#!/bin/sh
grep -qs " {version} " /proc/driver/nvidia/version || {{ echo Driver/library mismatch; exit 18; }}
case $1 in --query-gpu*) printf '{row}';; esac
case $* in "-pm 1") touch /run/persistence-mode;; esac
"""
# Real DKMS also builds nothing, without failing, when the kernel's headers are missing.
BUILD_MODULE = """#!/bin/sh
kernel=$(cat /proc/sys/kernel/osrelease)
[ ! -e "/lib/modules/$kernel/build/Makefile" ] || echo {version} > /lib/modules/nvidia.version
"""
MODULE_SOURCE = """#include <linux/module.h>
static int __init start(void) {{ return {status}; }}
module_init(start);
MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("A stand-in");
MODULE_VERSION("{version}");
"""
DKMS_CONF = """PACKAGE_NAME=nvidia
PACKAGE_VERSION={version}
BUILT_MODULE_NAME[0]=nvidia
DEST_MODULE_LOCATION[0]=/updates/dkms
AUTOINSTALL=yes
"""
# A container runs on a kernel that Debian has no headers for.
LINK_HEADERS = """#!/bin/sh -e
mkdir -p /lib/modules/$(uname -r)
touch /lib/modules/$(uname -r)/modules.dep
ln -sfn /usr/src/linux-headers-*-amd64 /lib/modules/$(uname -r)/build
"""


class Package(NamedTuple):
    name: str
    version: str
    fields: dict[str, str]
    files: dict[str, str | bytes | Path]  # a Path is a link


def _module_files(version: str, real_dkms: bool) -> dict[str, str]:
    if not real_dkms:
        return {"DEBIAN/postinst": BUILD_MODULE.format(version=version)}
    source = f"usr/src/nvidia-{version}"
    status = "dropped_from_this_kernel()" if version == UNBUILDABLE else "0"
    return {
        f"{source}/nvidia.c": MODULE_SOURCE.format(version=version, status=status),
        f"{source}/Makefile": "obj-m := nvidia.o\n",
        f"{source}/dkms.conf": DKMS_CONF.format(version=version),
        "DEBIAN/postinst": f"#!/bin/sh\nexec /usr/lib/dkms/common.postinst nvidia {version}\n",
        "DEBIAN/prerm": f"#!/bin/sh\ndkms remove nvidia/{version} --all || true\n",
    }


def _driver_packages(version: str, library: bytes, real_dkms: bool) -> Iterator[Package]:
    def package(name: str, needs: str = "", files: dict | None = None, **fields: str) -> Package:
        depends = [f"{each} (= {version}-1)" for each in needs.split()]
        depends += ["dkms"] if name.endswith("dkms") else []
        fields |= {"Source": "nvidia-graphics-drivers", "Depends": ", ".join(depends)}
        return Package(name, f"{version}-1", fields, files or {})

    yield package("firmware-nvidia-gsp")
    yield package("nvidia-driver", "libcuda1")  # the desktop, which must stay away
    yield package(
        "libcuda1",
        files={
            f"{LIBRARIES}/libcuda.so.{version}": library,
            f"{LIBRARIES}/libcuda.so.1": Path(f"libcuda.so.{version}"),
            "DEBIAN/postinst": "#!/bin/sh\nldconfig\n",
        },
    )
    yield package(
        "nvidia-driver-cuda",
        "libcuda1 nvidia-persistenced",
        {"usr/bin/nvidia-smi": NVIDIA_SMI.format(version=version, row=smi_row(0))},
        Recommends="nvidia-kernel-open-dkms",
    )
    yield package(
        "nvidia-kernel-open-dkms",
        "firmware-nvidia-gsp",
        _module_files(version, real_dkms),
        Recommends="nvidia-driver | nvidia-driver-cuda",
    )
    yield package("nvidia-persistenced", files={f"{UNITS}/nvidia-persistenced.service": UNIT})
    fabric = package("nvidia-fabricmanager", files={f"{UNITS}/nvidia-fabricmanager.service": UNIT})
    if version >= "620":
        yield package("libnvidia-fmdrv1")
        fabric = fabric._replace(version=f"{version.split('.')[0]}-1")
    yield fabric
    exclusive = dict.fromkeys(("Provides", "Conflicts", "Replaces"), "nvidia-driver-pinning")
    for pinned in (version, version.split(".")[0]):
        pin = PIN.format(version=pinned)
        files: dict = {"etc/apt/preferences.d/nvidia-driver-pin": pin}
        yield Package(f"nvidia-driver-pinning-{pinned}", "1", exclusive, files)


def _packages(
    system: str, kernel: str, key: bytes, library: bytes, real_dkms: bool
) -> Iterator[Package]:
    keyring = "usr/share/keyrings/cuda-archive-keyring.gpg"
    # The real one names NVIDIA's server, which the role must replace with the mirror.
    source = f"deb [signed-by=/{keyring}] file:/nowhere /\n"
    files: dict = {keyring: key, f"etc/apt/sources.list.d/cuda-{system}-x86_64.list": source}
    yield Package("cuda-keyring", "1.1-1", {}, files)
    if real_dkms:
        needs = {"Depends": "linux-headers-amd64"}
        yield Package(f"linux-headers-{kernel}", "1", needs, {"DEBIAN/postinst": LINK_HEADERS})
    else:
        yield Package("dkms", "3.4.3-1", {}, {})
        makefile = f"usr/lib/modules/{kernel}/build/Makefile"
        yield Package(f"linux-headers-{kernel}", "1", {}, {makefile: ""})
    for version in DRIVERS:
        yield from _driver_packages(version, library, real_dkms)
    for version in TOOLKITS:
        suffix, nvcc = version.replace(".", "-"), f"usr/local/cuda-{version}/bin/nvcc"
        yield Package(f"cuda-nvcc-{suffix}", version, {}, {nvcc: f"#!/bin/sh\necho {version}\n"})
        yield Package(f"cuda-toolkit-{suffix}", version, {"Depends": f"cuda-nvcc-{suffix}"}, {})


def _build(package: Package, folder: Path) -> str:
    """Write the .deb, and return its entry in the index."""
    fields = {"Package": package.name, "Version": package.version, "Architecture": "all"}
    fields |= {"Maintainer": "glmserve", "Description": "stand-in", **package.fields}
    control = "".join(f"{name}: {value}\n" for name, value in fields.items() if value)
    deb = folder / f"{package.name}_{package.version}_all.deb"
    with tempfile.TemporaryDirectory() as tree:
        for name, content in {"DEBIAN/control": control, **package.files}.items():
            path = Path(tree, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
                path.chmod(0o755)
        for each in (tree, f"{tree}/DEBIAN"):
            Path(each).chmod(0o755)
        _run("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, str(deb))
    data = deb.read_bytes()
    digest = hashlib.sha256(data).hexdigest()
    return f"{control}Filename: ./{deb.name}\nSize: {len(data)}\nSHA256: {digest}\n\n"


def _run(*command: str, stdin: str = "") -> bytes:
    return subprocess.run(command, input=stdin.encode(), capture_output=True, check=True).stdout


def write_repository(root: Path, system: str, kernel: str, real_dkms: bool = False) -> None:
    """With `real_dkms`, Debian's own DKMS builds a small module against Debian's headers."""
    folder = root / system / "x86_64"
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as home:
        gpg = ("gpg", "--homedir", home, "--batch", "--passphrase", "")
        _run(*gpg, "--quick-generate-key", "Stand-in", "ed25519", "sign", "never")
        gcc = ("gcc", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", f"{home}/library")
        _run(*gcc, stdin="int cuInit(unsigned flags) { return 100; }")  # no device
        packages = _packages(
            system, kernel, _run(*gpg, "--export"), Path(home, "library").read_bytes(), real_dkms
        )
        index = "".join(_build(package, folder) for package in packages).encode()
        (folder / "Packages").write_bytes(index)
        release = (
            f"Origin: NVIDIA\nDate: {formatdate(usegmt=True)}\n"
            f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
        )
        (folder / "InRelease").write_bytes(_run(*gpg, "--clearsign", stdin=release))
        _run("gpgconf", "--homedir", home, "--kill", "gpg-agent")
