"""The two stages of preflight: before anything is installed, and before the model is fetched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ..common.host import Host
from ..common.records import Record
from ..nvidia.driver import driver_fault, plan_driver
from ..nvidia.toolkit import plan_toolkits
from . import checks
from .checks import Deployment
from .network import check_group
from .probes import check_compiler, explain, run_probes

if TYPE_CHECKING:
    Findings = Iterator[tuple[str, Iterable[str]]]  # each check's name, and its problems


def inspect_host(host: Host, deployment: Deployment, params: Record) -> Findings:
    model, toolkits = deployment.model, 0
    yield "system", checks.check_system(host)
    if params["device"] == "gpu":
        driver = plan_driver(host, **params["driver"])
        toolkit = plan_toolkits(host, params["toolkits"])
        toolkits = len(toolkit.packages)
        yield "pci", checks.check_pci(host, deployment.workers)
        yield "driver", driver.problems
        # With anything to install or to blacklist first, it is the driver's role that stops.
        ready = not (driver.packages or driver.headers or host.has_nouveau)
        if driver.reboot_reason and ready and not params["driver"]["may_reboot"]:
            yield "driver", [reboot_message(driver.reboot_reason)]
        yield "toolkit", toolkit.problems
        yield "nodes", checks.check_nodes(host)
        if host.gpus:
            yield "gpus", checks.check_gpus(host, deployment)
            yield "capacity", checks.check_capacity(host, deployment)
    if params["group_address"]:
        yield "group", check_group(host, params["group_address"])
    yield "memory", checks.check_memory(host, deployment.workers)
    yield "shm", checks.check_shared_memory(host, deployment.workers)
    yield "disk", checks.check_disk(host, model, toolkits)


def inspect_gpus(host: Host, deployment: Deployment, params: Record) -> Findings:
    if fault := driver_fault(host):
        yield "driver", [f"The driver does not work: {fault}. `dmesg | grep NVRM` may say why."]
        yield "nodes", checks.check_nodes(host)
        return
    yield "gpus", checks.check_gpus(host, deployment)
    yield "capacity", checks.check_capacity(host, deployment)
    yield "compiler", check_compiler(host, params["python"])
    # A running service has the GPUs' memory, and has shown all that the probes would.
    if not host.is_serving and (gpus := deployment.gpus(host)):
        yield "probes", _probe(host, len(gpus), params)


def _probe(host: Host, gpus: int, params: Record) -> Iterator[str]:
    arguments = [f"cuda:{number}" for number in range(gpus)]
    arguments += ["--timeout", str(params["timeout"])] + ([] if params["p2p"] else ["--no-p2p"])
    environment = {name: str(value) for name, value in params["environment"].items()}
    report = run_probes(params["script"], params["python"], params["user"], arguments, environment)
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
