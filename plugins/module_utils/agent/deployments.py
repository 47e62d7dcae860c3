"""A deployment's own unit, which outlives the SSH session, and the record of its progress."""

import time
import uuid
from contextlib import suppress
from typing import Any

from ..common import paths
from ..common.records import read_record, write_record
from ..common.refusal import Refusal
from ..common.system import run, wait_until
from .release import Release

UNIT = "glmserve-deploy.service"


class Job:
    """The running deployment's view of its record."""

    def __init__(self, job_id: str, release: Release) -> None:
        self.record: dict[str, Any] = {
            "id": job_id,
            "release": release.id,
            "started": time.time(),
            "phases": [],
            "gate": [],
            "outcome": None,
            "message": "",
        }
        paths.LAST_JOB.parent.mkdir(parents=True, exist_ok=True)
        write_record(paths.LAST_JOB, self.record)

    def enter(self, phase: str) -> None:
        print(phase, flush=True)
        self.update(phases=[*self.record["phases"], {"name": phase, "started": time.time()}])

    def finish(self, outcome: str, message: str) -> None:
        print(message, flush=True)
        self.update(outcome=outcome, message=message, finished=time.time())

    def update(self, **fields: Any) -> None:
        self.record.update(fields)
        with suppress(OSError):  # a full disk must not keep the old release from coming back
            write_record(paths.LAST_JOB, self.record)


def is_running() -> bool:
    # `systemctl show` would log an error each time that the transient unit is gone.
    states = "--state=activating,active,deactivating"
    return UNIT in run("systemctl", "list-units", "--plain", "--full", states, UNIT)


def last() -> dict[str, Any]:
    """The latest deployment, with its `phase`, and `seconds` for itself and each phase."""
    running = is_running()  # asked first: a job writes its outcome before it exits
    record = read_record(paths.LAST_JOB)
    if not record:
        return record
    if not record["outcome"] and not running:
        record.update(outcome="interrupted", message="The deployment was killed on the host.")
    end = record.get("finished", time.time())
    record.update(seconds=round(end - record["started"], 1), phase="begin")
    phases = record["phases"]
    for phase, following in zip(phases, [*phases[1:], {"started": end}], strict=False):
        phase["seconds"] = round(following["started"] - phase["started"], 1)
        record["phase"] = phase["name"]
    return record


def refuse_if_running() -> None:
    if is_running() and not (record := last()).get("outcome"):
        raise Refusal(
            f"Another deployment is running on this host (release {record.get('release')}, "
            f"{record.get('phase')}, {record.get('seconds')} s so far). It ends by itself: "
            "follow it with the status playbook, then run again."
        )


def launch(release: Release, *options: str) -> str:
    """Start a deployment and return its id. The unit's name is the lock."""
    refuse_if_running()
    wait_until(lambda: not is_running(), 5)  # one that has its outcome may still be exiting
    job_id = uuid.uuid4().hex
    command = (str(paths.COMMAND), "cut-over", release.id, job_id, *options)
    try:
        run("systemd-run", "--quiet", "--collect", f"--unit={UNIT}", *command)
    except Refusal:
        refuse_if_running()
        raise

    def has_begun() -> bool:
        return read_record(paths.LAST_JOB).get("id") == job_id

    wait_until(lambda: has_begun() or not is_running(), 60, interval=0.05)
    if not has_begun():
        raise Refusal(f"The deployment did not begin. See `journalctl -u {UNIT}`.")
    return job_id


def follow(job_id: str, phase: str, seconds: float) -> dict[str, Any]:
    """Return the job's record when it leaves a phase or ends, or when the time is up."""

    def has_moved() -> bool:
        record = read_record(paths.LAST_JOB)
        return record["outcome"] or any(now["name"] != phase for now in record["phases"][-1:])

    wait_until(has_moved, seconds, interval=0.2)
    record = last()
    if record["id"] != job_id:
        raise Refusal("Another deployment has taken this one's place. See the status playbook.")
    return record
