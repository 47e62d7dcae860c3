"""What every start of vLLM goes through: a check of its files before, and the gate after.

The unit runs both, so a boot, a crash, the watchdog and `systemctl restart` are proved just as a
deployment is. The latest start leaves a record in /run.
"""

import time
from contextlib import suppress
from typing import Any

from ..common import client, paths
from ..common.records import Record, read_or_forget, write_record
from ..common.refusal import Refusal
from . import door, integrity
from .gate import describe, run_gate
from .release import Release


def last_start() -> Record:
    """Its `release`, the state of its `files`, and once known its `gate` and any `problem`."""
    return read_or_forget(paths.START)


def forget_start() -> None:
    paths.START.unlink(missing_ok=True)


def note(**fields: Any) -> None:
    paths.RUN.mkdir(exist_ok=True)
    paths.RUN.chmod(0o755)  # whatever the unit's umask: nginx reads the metrics there
    write_record(paths.START, last_start() | fields)


def begin(release: Release) -> None:
    """Before vLLM starts."""
    paths.SOCKET.unlink(missing_ok=True)  # systemd leaves it behind if the unit's file was damaged
    check_files(release)


def check_files(release: Release) -> None:
    forget_start()
    note(release=release.id, files=integrity.fingerprint(release))
    try:
        integrity.require_intact(release)
    except Refusal as refusal:
        note(problem=str(refusal))
        raise


def runs_on_present_files(release: Release) -> bool:
    """Whether the latest start was of this release, and none of its files has changed since."""
    start = last_start()
    return (start.get("release"), start.get("files")) == (
        release.id,
        integrity.fingerprint(release),
    )


def admit(release: Release) -> None:
    """Open the door if the process passes. One that fails stays loaded, for inspection."""
    note(gate=[])
    try:
        _prove(release)
    except Refusal as refusal:
        note(problem=str(refusal))
        _note_for_metrics(passed=False)
        print(f"Clients get 503. {refusal}", flush=True)
        return
    door.admit_candidate()
    _note_for_metrics(passed=True)
    print(f"Release {release.id} passed its gate.", flush=True)


def _prove(release: Release) -> None:
    manifest = release.manifest
    questions = manifest.get("gate")
    if not questions:
        raise Refusal(f"Release {release.id} has lost its gate. Run the site playbook.")
    timeout = read_or_forget(paths.SETTINGS).get("gate_timeout") or manifest["start_timeout"]
    results = run_gate(client.engine(timeout, door.pin_candidate()), questions)
    note(gate=results)
    if any(result["problem"] for result in results):
        raise Refusal(f"It did not pass the gate:\n{describe(results)}")
    if not runs_on_present_files(release):
        raise Refusal("Its files changed while it was loading. Run the site playbook.")


def _note_for_metrics(passed: bool) -> None:
    with suppress(OSError):  # a full disk is no reason to fail a release
        write_record(paths.LAST_GATE, {"passed": passed, "time": time.time()})
