"""Tries one change at a time on top of the best so far, and keeps what is clearly faster."""

import math
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sparse_backend.link_tuning.changes import Change, Environment

SMALLEST_GAIN = 0.05
LIMITS_IN_ALL = 6  # the whole search takes at most so many times one candidate's limit


class Timing(NamedTuple):
    microseconds: Sequence[float] = ()  # for each case
    problem: str = ""


class Row(NamedTuple):
    name: str
    microseconds: Sequence[float]
    verdict: str


class Candidate(NamedTuple):
    name: str
    environment: Environment
    microseconds: Sequence[float]


def gain(microseconds: Sequence[float], over: Sequence[float]) -> float:
    """Each case counts alike."""
    return statistics.geometric_mean(b / a for a, b in zip(microseconds, over, strict=True)) - 1


@dataclass
class Search:
    measure: Callable[[Environment, float, bool], Timing]  # with a time limit, and thoroughly
    limit: float
    fixed: Collection[str] = ()  # the variables that the user has decided
    peers: bool = True  # whether the user allows peer access
    rows: list[Row] = field(default_factory=list)
    margin: float = SMALLEST_GAIN
    defaults: Candidate | None = None  # unless they failed

    def run(self, changes: Sequence[Change]) -> Environment | None:
        """The winner's variables, or None if nothing worked."""
        self._deadline = time.monotonic() + LIMITS_IN_ALL * self.limit
        self._try_defaults()
        kept = [self.defaults] if self.defaults else []
        for number, change in enumerate(changes):
            if reason := self._reason_against(change, is_futile=number > 0 and not kept):
                self.rows.append(Row(change.name, (), f"not tried: {reason}"))
            elif better := self._try(change, kept[-1] if kept else None):
                kept.append(better)
        while kept and kept[-1] is not self.defaults and not self._confirm(kept[-1]):
            kept.pop()
        return kept[-1].environment if kept else None

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _try_defaults(self) -> None:
        """Twice: the difference between the two is the noise."""
        runs = []
        for name in ("defaults", "defaults, again"):
            times, problem = self.measure({}, self.limit, False)
            self.rows.append(Row(name, times, f"out: {problem}" if problem else ""))
            if problem:
                return
            runs.append(times)
        noise = statistics.mean(abs(math.log(a / b)) for a, b in zip(*runs, strict=True))
        self.margin = max(SMALLEST_GAIN, math.expm1(2 * noise))
        self.defaults = Candidate("defaults", {}, list(map(min, *runs)))

    def _reason_against(self, change: Change, is_futile: bool) -> str | None:
        if (variable := next(iter(change.variables))) in self.fixed:
            return f"your settings decide {variable}"
        if change.needs_peers and not self.peers:
            return "peer access is turned off"
        if is_futile or (change.needs_peers and not self.defaults):
            return "the defaults failed"
        if self._seconds_left() < 1.5 * self.limit:
            return "out of time"
        return None

    def _try(self, change: Change, best: Candidate | None) -> Candidate | None:
        environment = change.applied_to(best.environment if best else {}, self.fixed)
        limit = min(change.patience * self.limit, self._seconds_left() - self.limit)
        timing = self.measure(environment, limit, False)
        if self._judge(change.name, timing, best):
            return Candidate(change.name, environment, timing.microseconds)
        return None

    def _confirm(self, best: Candidate) -> bool:
        """The fastest of several may only have been lucky, and a rare wrong sum needs time."""
        name = f"{best.name}, again"
        if self._seconds_left() <= 0:
            self.rows.append(Row(name, (), "not tried: out of time"))
            return False
        return self._judge(
            name, self.measure(best.environment, self._seconds_left(), True), self.defaults
        )

    def _judge(self, name: str, timing: Timing, rival: Candidate | None) -> bool:
        if timing.problem:
            verdict = f"out: {timing.problem}"
        elif not rival:
            verdict = "kept: it works"
        elif (faster := gain(timing.microseconds, rival.microseconds)) > self.margin:
            verdict = f"kept: {1 + faster:.2f}× as fast as {rival.name}"
        else:
            verdict = "slower" if 1 / (1 + faster) > 1 + self.margin else "within the noise"
        self.rows.append(Row(name, timing.microseconds, verdict))
        return verdict.startswith("kept")
