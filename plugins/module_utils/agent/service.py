"""vllm.service: what it runs, and stopping and starting it."""

import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ..common import paths
from ..common.commands import run, unit_property, wait_until
from ..common.files import read_file, write_file
from ..common.refusal import Refusal
from . import command, door, proof
from .release import Release, make_current, startable

UNIT = "vllm.service"


def state() -> str:
    return unit_property(UNIT, "ActiveState")


def is_up() -> bool:
    """Whether vLLM holds the GPUs, or systemd is about to start it."""
    return state() not in ("inactive", "failed")


def running() -> Release | None:
    """The release of the process that is there now, whatever unit systemd has been given since."""
    with suppress(OSError):
        folder = Path("/proc", unit_property(UNIT, "MainPID"), "cwd").readlink()
        return Release(folder.name) if folder.name else None  # it is forked in /
    return None


def loaded() -> Release | None:
    """The release that is running, or else the one that systemd would start."""
    folder = unit_property(UNIT, "WorkingDirectory")
    return running() or (Release(Path(folder).name) if folder else None)


def runs_soundly(release: Release) -> bool:
    """Whether it is loading or has passed its gate, on the files that are there now."""
    if running() != release or not proof.runs_on_present_files(release):
        return False
    return "problem" not in proof.last_start() and (door.is_proved() or state() == "activating")


def is_serving(release: Release) -> bool:
    """Whether clients reach it, and a reboot would bring it back."""
    return (
        door.is_open()
        and runs_soundly(release)
        and release == Release.linked(paths.CURRENT)
        and read_file(paths.PROVED_UNIT) == release.unit
        and not paths.TRIAL_UNIT.exists()
        and unit_property(UNIT, "UnitFileState") == "enabled"
    )


def serving_release() -> Release:
    release = startable(paths.CURRENT)
    if not release or not is_serving(release):
        raise Refusal("No proved release is serving on this host. See the status playbook.")
    return release


def follows() -> bool:
    """Whether vLLM runs here without an API, for a group's leader."""
    return bool((release := loaded() or Release.linked(paths.CURRENT)) and release.leader)


def situation() -> str:
    """What is running and what clients get, in a sentence."""
    release = running()
    if release and door.is_open():
        return f"Release {release.id} is running, has passed its gate, and answers clients."
    if state() == "activating" and (release := loaded()):
        return f"systemd keeps trying release {release.id}. Clients get 503 until it passes."
    if release:
        return f"Release {release.id} stays loaded for inspection, and clients get 503."
    return "Nothing is running, and clients get 503."


def stop() -> None:
    if is_up():
        run("systemctl", "stop", UNIT)
    proof.forget_start()


def load_on_trial(release: Release) -> None:
    write_file(paths.TRIAL_UNIT, release.unit)
    run("systemctl", "daemon-reload")


def end_trial() -> None:
    paths.TRIAL_UNIT.unlink(missing_ok=True)
    run("systemctl", "daemon-reload")


def fall_back() -> None:
    """Have the proved release be the next to start, and start it if nothing is running."""
    end_trial()
    run("systemctl", "start", "--no-block", UNIT)


def start(release: Release, when_ready: Callable[[], None] = lambda: None) -> None:
    """Return once the unit has run its gate. It fails on a crash, or when its time is up."""
    began = time.monotonic()

    def is_ready() -> bool:
        return "gate" in proof.last_start()

    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(run, "systemctl", "start", UNIT)
        wait_until(lambda: starting.done() or is_ready(), float("inf"))
        if is_ready():
            when_ready()
    if not starting.exception():
        return
    budget = release.manifest.get("start_timeout", float("inf"))
    if problem := proof.last_start().get("problem"):
        raise Refusal(problem)
    if time.monotonic() - began < budget:
        raise Refusal("vLLM stopped before it was ready.")
    raise Refusal(
        f"vLLM was not ready within {budget} s. "
        "If it was still loading, raise vllm_service_start_timeout."
    )


def keep(release: Release) -> None:
    """Make a proved release the one that a reboot starts."""
    write_file(paths.PROVED_UNIT, release.unit)
    make_current(release)
    paths.TRIAL_UNIT.unlink(missing_ok=True)
    run("systemctl", "enable", UNIT)
    command.link_to(release.agent)


def journal_since(moment: float) -> str:
    run("journalctl", "--sync")
    log = run("journalctl", f"--unit={UNIT}", f"--since=@{moment:.6f}", "--output=cat", "--all")
    return relevant_lines(log.splitlines())


def relevant_lines(lines: list[str], tail: int = 20) -> str:
    """The first errors and the end: a worker's fault stands far above the API's traceback."""
    errors = [line for line in lines[:-tail] if re.search(r"\w(Error|Exception): ", line)]
    return "\n".join(f"  {line[:400]}" for line in errors[:10] + lines[-tail:])
