"""vllm.service, and the switch that closes the gateway in front of it."""

import re
import time
from pathlib import Path

from ..common import client, paths
from ..common.refusal import Refusal
from ..common.system import run, unit_property, wait_until, write_file
from .release import Release, make_current, startable

UNIT = "vllm.service"


def state() -> str:
    return unit_property(UNIT, "ActiveState")


def loaded() -> Release | None:
    """The release whose unit systemd has. Units are only swapped while the service is stopped."""
    folder = unit_property(UNIT, "WorkingDirectory")
    return Release(Path(folder).name) if folder else None


def is_open_on(release: Release) -> bool:
    """Whether this release is the proved one, and clients are let through to it."""
    return release == Release.linked(paths.CURRENT) == loaded() and not paths.CLOSED.exists()


def is_serving(release: Release) -> bool:
    return is_open_on(release) and state() == "active"


def serving_release() -> Release:
    release = startable(paths.CURRENT)
    if not release or not is_serving(release):
        raise Refusal("No proved release is serving on this host. See the status playbook.")
    return release


def follows() -> bool:
    """Whether vLLM runs here without an API, for a group's leader."""
    return bool((release := loaded() or Release.linked(paths.CURRENT)) and release.leader)


def close_gateway() -> None:
    write_file(paths.CLOSED, "")


def open_gateway() -> None:
    paths.CLOSED.unlink(missing_ok=True)


def drain(seconds: float) -> None:
    """Wait for the requests in nginx, which also sees those that vLLM has not yet scheduled."""
    gateway = client.gateway()

    def is_idle() -> bool:
        busy = re.search(r"Writing: (\d+)", gateway.get("/-/connections") or "")
        return not busy or int(busy[1]) <= 1  # this very request

    wait_until(is_idle, seconds)


def stop() -> None:
    if loaded():
        run("systemctl", "stop", UNIT)


def load_on_trial(release: Release) -> None:
    write_file(paths.TRIAL_UNIT, release.unit)
    run("systemctl", "daemon-reload")


def end_trial() -> None:
    paths.TRIAL_UNIT.unlink(missing_ok=True)
    run("systemctl", "daemon-reload")


def start(release: Release) -> None:
    """Return once vLLM is ready. The unit fails at once on a crash, and when its budget ends."""
    began = time.monotonic()
    try:
        run("systemctl", "start", UNIT)
    except Refusal as refusal:
        budget = release.manifest["start_timeout"]
        if time.monotonic() - began < budget:
            raise Refusal("vLLM stopped before it was ready.") from refusal
        raise Refusal(
            f"vLLM was not ready within {budget} s. "
            "If it was still loading, raise vllm_service_start_timeout."
        ) from refusal


def keep(release: Release) -> None:
    """Make a proved release the one that a reboot starts."""
    write_file(paths.PROVED_UNIT, release.unit)
    make_current(release)
    paths.TRIAL_UNIT.unlink(missing_ok=True)
    run("systemctl", "enable", UNIT)


def journal_since(moment: float) -> str:
    run("journalctl", "--sync")
    log = run("journalctl", f"--unit={UNIT}", f"--since=@{moment:.6f}", "--output=cat", "--all")
    return relevant_lines(log.splitlines())


def relevant_lines(lines: list[str], tail: int = 20) -> str:
    """The first errors and the end: a worker's fault stands far above the API's traceback."""
    errors = [line for line in lines[:-tail] if re.search(r"\w(Error|Exception): ", line)]
    return "\n".join(f"  {line[:400]}" for line in errors[:10] + lines[-tail:])
