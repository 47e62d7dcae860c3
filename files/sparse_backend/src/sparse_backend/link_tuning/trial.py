"""Runs one candidate in processes of its own, so that a hang or a crash is only a result."""

import json
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from sparse_backend.link_tuning import collectives
from sparse_backend.link_tuning.changes import Environment
from sparse_backend.link_tuning.search import Timing

SECONDS_A_CASE, THOROUGH_SECONDS_A_CASE = 0.4, 2.0
DYING_SECONDS = 10


@dataclass(frozen=True)
class Trials:
    shape: collectives.Shape
    prepare: Callable[[int], object] = int  # runs first in each rank

    def run(self, environment: Environment, limit: float, thorough: bool) -> Timing:
        # A fork saves importing vLLM for each candidate, but CUDA does not survive one.
        context: Any = multiprocessing.get_context(
            "spawn" if torch.cuda.is_initialized() else "fork"
        )
        seconds = THOROUGH_SECONDS_A_CASE if thorough else SECONDS_A_CASE
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            ranks = [
                context.Process(target=self._work, args=(rank, environment, folder, seconds))
                for rank in range(self.shape.workers)
            ]
            for rank in ranks:
                rank.start()
            statuses = _statuses(ranks, limit)
            paths = sorted(folder.glob("rank-*.json"), key=lambda path: path.stat().st_mtime_ns)
            return _timing([json.loads(path.read_text()) for path in paths], statuses, limit)

    def _work(self, rank: int, environment: Environment, folder: Path, seconds: float) -> None:
        os.environ.update(environment)
        report: dict[str, Any] = {}
        try:
            self.prepare(rank)
            report["microseconds"] = collectives.measure(rank, self.shape, folder, seconds)
        except (collectives.WrongSumError, collectives.UnavailableError) as error:
            report["problem"] = str(error)
        except Exception as error:
            report["problem"] = f"it crashed: {' '.join(str(error).split())[:200] or repr(error)}"
        draft = folder / f"draft-{rank}"
        draft.write_text(json.dumps(report))
        draft.rename(folder / f"rank-{rank}.json")
        os._exit("problem" in report)  # an orderly end would wait for the other ranks


def _statuses(ranks: list[Any], limit: float) -> list[int | None]:
    """As they are when all have ended, one has failed, or the time is up. Then none is left."""
    deadline = time.monotonic() + limit
    while (
        (running := [rank.sentinel for rank in ranks if rank.exitcode is None])
        and not any(rank.exitcode for rank in ranks)
        and wait(running, max(deadline - time.monotonic(), 0))
    ):
        pass
    statuses = [rank.exitcode for rank in ranks]
    for rank in ranks:
        rank.kill()
    deadline = time.monotonic() + DYING_SECONDS
    for rank in ranks:
        rank.join(max(deadline - time.monotonic(), 0))
    return statuses


def _timing(reports: list[dict[str, Any]], statuses: list[int | None], limit: float) -> Timing:
    """When one rank fails the others follow, so the earliest cause is the one to name."""
    if signals := [-status for status in statuses if status and status < 0]:
        return Timing(problem=f"it crashed: {signal.strsignal(signals[0])}")
    if problems := [report["problem"] for report in reports if "problem" in report]:
        return Timing(problem=problems[0])
    if not any(statuses) and None in statuses:
        return Timing(problem=f"it hung: no result in {limit:.0f} s")
    if len(reports) < len(statuses):
        return Timing(problem="it crashed: a rank ended with no result")
    by_case = zip(*(report["microseconds"] for report in reports), strict=True)
    return Timing([max(times) for times in by_case])
