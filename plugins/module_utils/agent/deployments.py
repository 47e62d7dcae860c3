"""A deployment as a job on the host: only one runs at a time, and the last one is remembered."""

import uuid
from collections.abc import Callable

from ..common import paths
from ..common.jobs import Job, Progress
from ..common.records import Record
from ..common.refusal import Refusal
from .release import Release

# The record is in memory first, so that a full disk cannot hide how a deployment ended.
JOB = Job("deployment", paths.RUN, archive=paths.RECORDS)
SUCCESSES = ("deployed", "unchanged", "measured")


def _already_running() -> Refusal:
    record = JOB.last()
    return Refusal(
        f"Another deployment is running on this host (release {record.get('release')}, "
        f"{record.get('phase')}, {record.get('seconds')} s so far). It ends by itself: "
        "follow it with the status playbook, then run again."
    )


def refuse_if_running() -> None:
    if JOB.is_running() and not JOB.last().get("outcome"):
        raise _already_running()


def launch(release: Release | None, work: Callable[[Progress], Record]) -> str:
    """Return the key by which to follow it."""
    key = uuid.uuid4().hex
    if not JOB.start(key, work, release=release and release.id, gate=[], message=""):
        raise _already_running()
    return key
