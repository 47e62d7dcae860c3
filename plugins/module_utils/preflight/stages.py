"""The two stages of preflight: before anything is installed, and before the model is fetched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..common.host import Host
from ..common.smi import Gpu
from ..nvidia.driver import driver_fault, plan_driver
from ..nvidia.toolkit import plan_toolkits
from ..spec import Spec
from ..store.request import Request
from . import checks
from .network import check_group
from .probes import check_compiler, explain, run_probes

if TYPE_CHECKING:
    Findings = Iterator[tuple[str, Iterable[str]]]  # each check's name, and its problems


@dataclass(frozen=True)
class Prober:
    """What the GPU probes run with."""

    python: str
    script: str
    environment: dict[str, str]


def inspect_host(host: Host, spec: Spec) -> Findings:
    layout, nvidia, toolkits = spec.layout, spec.nvidia, 0
    yield "system", checks.check_system(host)
    yield "sandbox", checks.check_sandbox(host, spec.service.sandbox)
    if layout.gpus:
        driver = plan_driver(host, nvidia.version, nvidia.install, nvidia.reboot)
        toolkit = plan_toolkits(host, nvidia.toolkits)
        toolkits = len(toolkit.packages)
        yield "pci", checks.check_pci(host, layout.gpus)
        yield "driver", driver.problems
        # With anything to install or to blacklist first, it is the driver's role that stops.
        ready = not (driver.packages or driver.headers or host.rival_modules)
        if driver.reboot_reason and ready and not nvidia.reboot:
            yield "driver", [reboot_message(driver.reboot_reason)]
        yield "toolkit", toolkit.problems
        yield "nodes", checks.check_nodes(host)
        if host.gpus:
            yield "gpus", checks.check_gpus(host, layout)
            yield "capacity", checks.check_capacity(host, spec)
    if layout.members:
        yield "group", check_group(host, layout.members[layout.member]["address"])
    yield "memory", checks.check_memory(host, layout.workers)
    yield "shm", checks.check_shared_memory(host, layout.workers)
    yield "disk", checks.check_disk(host, Request(spec.model), toolkits)


def inspect_gpus(host: Host, spec: Spec, prober: Prober) -> Findings:
    if fault := driver_fault(host):
        yield "driver", [f"The driver does not work: {fault}. `dmesg | grep NVRM` may say why."]
        yield "nodes", checks.check_nodes(host)
        return
    yield "gpus", checks.check_gpus(host, spec.layout)
    yield "capacity", checks.check_capacity(host, spec)
    yield "compiler", check_compiler(host, prober.python)
    # A running service has the GPUs' memory, and has shown all that the probes would.
    if not host.is_serving and (gpus := checks.service_gpus(host, spec.layout)):
        yield "probes", _probe(host, gpus, spec, prober)


def _probe(host: Host, gpus: list[Gpu], spec: Spec, prober: Prober) -> Iterator[str]:
    arguments = [f"cuda:{number}" for number in range(len(gpus))]
    arguments += ["--timeout", str(spec.preflight.probe_timeout)]
    arguments += [] if spec.service.p2p else ["--no-p2p"]
    chosen = {"CUDA_VISIBLE_DEVICES": ",".join(str(gpu.number) for gpu in gpus)}
    environment = prober.environment | chosen
    report = run_probes(prober.script, prober.python, spec.service.sandbox, arguments, environment)
    yield from explain(report, host)


def reboot_message(reason: str) -> str:
    return (
        f"The host needs a reboot: {reason}. Reboot it and run again, or set "
        "nvidia_driver_reboot: true."
    )


def report(findings: Findings, ignored: list[str]) -> str:
    """Every problem in one text, or nothing. An ignored check is not run."""
    problems = [
        f"[{name}] {each}" for name, found in findings if name not in ignored for each in found
    ]
    if not problems:
        return ""
    heading = f"Preflight found {len(problems)} problem{'s' * (len(problems) > 1)}:"
    return "\n\n".join([heading, *problems])
