"""Runs the store's one long job apart from the SSH session that asked for it."""

from __future__ import annotations

import fcntl
import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .records import Record, descriptor, read_record, write_record
from .refusal import Refusal

POLL_SECONDS = 0.1

Report = Callable[[str], None]


class Job:
    """The worker holds a lock for as long as it lives, and keeps its status in a file."""

    def __init__(self, folder: Path, key: str) -> None:
        self.lock, self.status, self.key = folder / "job.lock", folder / "job.json", key

    def start(self, work: Callable[[Report], Record]) -> None:
        """Join this job if it is running already. A job for another request gives way."""
        with descriptor(self.lock, os.O_RDWR | os.O_CREAT) as lock:
            while not _try_lock(lock):
                status = read_record(self.status)
                if status.get("key") == self.key and "progress" in status:
                    return
                if "pid" in status:
                    with suppress(ProcessLookupError):
                        os.kill(status["pid"], signal.SIGTERM)
                time.sleep(POLL_SECONDS)
            write_record(self.status, {"key": self.key, "progress": "Starting"})
            if not os.fork():  # the child inherits the lock
                try:
                    self._work(work)
                finally:
                    os._exit(0)

    def wait(self, seconds: float) -> Record:
        """The job's `result`, or its `progress` if it is still running after `seconds`."""
        deadline = time.monotonic() + seconds
        while (running := self._running()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        status = read_record(self.status)
        if status.get("key") != self.key:
            raise Refusal("Another run asked this host for a different model. Run one at a time.")
        if "error" in status:
            raise Refusal(status["error"])
        if not running and "result" not in status:
            raise Refusal(
                f"The store's worker was killed, or ran out of disk, at: {status['progress']}. "
                "The next run resumes."
            )
        return status

    def _running(self) -> bool:
        with descriptor(self.lock, os.O_RDWR) as lock:
            return not _try_lock(lock)

    def _work(self, work: Callable[[Report], Record]) -> None:
        os.setsid()
        os.chdir("/")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with descriptor(Path(os.devnull), os.O_RDWR) as nothing:
            for stream in (0, 1, 2):
                os.dup2(nothing, stream)

        def report(message: str) -> None:
            write_record(self.status, {"key": self.key, "pid": os.getpid(), "progress": message})

        outcome: Record
        try:
            report("Starting")
            outcome = {"result": work(report)}
        except Refusal as error:
            outcome = {"error": str(error)}
        except OSError as error:
            outcome = {"error": f"Storing the model stopped: {error}. The next run resumes."}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        write_record(self.status, {"key": self.key, **outcome})


def _try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
