"""Long work that outlives the SSH session which asked for it, and the record of its progress.

The worker holds a lock for as long as it lives. Its record has the `key` that names what was asked,
its `phases`, a line of `progress`, and at the end an `outcome` and a `message`.
"""

from __future__ import annotations

import fcntl
import os
import signal
import syslog
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .commands import run, wait_until
from .records import Record, descriptor, is_full, read_or_forget, write_record
from .refusal import Refusal, explained

FOLLOW_SECONDS = 15
MANAGER = "org.freedesktop.systemd1"


class Progress:
    """The worker's view of its record."""

    def __init__(self, job: Job, **fields: Any) -> None:
        self.job = job
        self.record: Record = {"started": time.time(), "phases": [], "outcome": None, **fields}

    def enter(self, phase: str) -> None:
        syslog.syslog(f"glmserve {self.job.name}: {phase}")
        self.update(phases=[*self.record["phases"], {"name": phase, "started": time.time()}])

    def report(self, progress: str) -> None:
        self.update(progress=progress)

    def update(self, **fields: Any) -> None:
        self.record.update(fields)
        for path in self.job.record_paths:
            with suppress(OSError):  # a full disk must not stop a rollback half way
                path.parent.mkdir(parents=True, exist_ok=True)
                write_record(path, self.record)


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path
    archive: Path | None = None  # for a copy of the record, if a reboot empties `folder`

    @property
    def record_paths(self) -> list[Path]:
        return [folder / f"{self.name}.json" for folder in (self.folder, self.archive) if folder]

    @property
    def _lock(self) -> Path:
        return self.folder / f"{self.name}.lock"

    def is_running(self) -> bool:
        if not self._lock.exists():
            return False
        with descriptor(self._lock) as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)

    def start(self, key: str, work: Callable[[Progress], Record], **fields: Any) -> bool:
        """Start `work`, which returns the record's last fields. False if the job is running."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with descriptor(self._lock, os.O_RDWR | os.O_CREAT) as lock:
            # One who only asks whether the job is running holds the lock for a moment too.
            if not wait_until(lambda: _try_lock(lock, fcntl.LOCK_EX), 1, interval=0.02):
                return False
            progress = Progress(self, key=key, **fields)
            write_record(self.record_paths[0], progress.record)
            if not (worker := os.fork()):  # which inherits the lock
                try:
                    _detach()
                    _work(progress, work)
                finally:
                    os._exit(0)
        _move_to_own_scope(f"glmserve-{self.name}-{worker}.scope", worker)
        return True

    def stop(self) -> None:
        if (worker := self.last().get("pid")) and self.is_running():
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGTERM)

    def last(self) -> Record:
        """The latest record, with its `phase`, and `seconds` for itself and each phase."""
        running = self.is_running()  # asked first: a worker writes its outcome before it exits
        record = next(filter(None, map(read_or_forget, self.record_paths)), {})
        if "started" not in record:
            return {}
        end = record.get("finished", time.time())
        record.update(seconds=round(end - record["started"], 1), phase="begin")
        phases = record["phases"]
        for number, phase in enumerate(phases, 1):
            following = phases[number]["started"] if number < len(phases) else end
            phase["seconds"] = round(following - phase["started"], 1)
            record["phase"] = phase["name"]
        if not record["outcome"] and not running:
            cause = f"{self.folder} is full" if is_full(self.folder) else "it was killed"
            reached = record.get("progress", record["phase"])
            message = f"The {self.name} stopped on the host, because {cause}, at: {reached}."
            record.update(outcome="interrupted", message=message)
        return record

    def follow(self, key: str, phase: str | None) -> Record:
        """The record, as soon as the job leaves `phase` or ends, or else after a while."""

        def has_moved() -> bool:
            record = self.last()
            if record.get("outcome"):
                return not self.is_running() or record["key"] != key
            return record.get("key") != key or record["phase"] != (phase or "begin")

        wait_until(has_moved, FOLLOW_SECONDS)
        if (record := self.last()).get("key") != key:
            raise Refusal(f"Another {self.name} has taken this one's place. Run one at a time.")
        return record


def unfinished(record: Record) -> Record:
    """What a module returns to have its action plugin show the progress, and ask again."""
    text = record.get("progress") or f"{record['phase']} ({record['seconds']:.0f} s)"
    return {"progress": text, "follow": {"key": record["key"], "phase": record["phase"]}}


def _work(progress: Progress, work: Callable[[Progress], Record]) -> None:
    progress.update(pid=os.getpid())
    try:
        ending = work(progress)
    except (Refusal, OSError) as error:
        ending = {"outcome": "failed", "message": explained(error)}
    except Exception:
        ending = {"outcome": "failed", "message": explained(traceback.format_exc())}
    progress.update(**ending, finished=time.time())
    syslog.syslog(f"glmserve {progress.job.name}: {ending['outcome']}")


def _detach() -> None:
    os.setsid()
    os.chdir("/")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with descriptor(Path(os.devnull), os.O_RDWR) as nothing:
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)


def _move_to_own_scope(scope: str, worker: int) -> None:
    """systemd may end a login session or a service with every process that began in it."""
    with suppress(Refusal):  # as when the worker has ended already
        run(
            *("busctl", "--allow-interactive-authorization=no", "call", MANAGER),
            *("/org/freedesktop/systemd1", f"{MANAGER}.Manager", "StartTransientUnit"),
            *("ssa(sv)a(sa(sv))", scope, "fail", "1", "PIDs", "au", "1", str(worker), "0"),
        )


def _try_lock(lock: int, kind: int) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
