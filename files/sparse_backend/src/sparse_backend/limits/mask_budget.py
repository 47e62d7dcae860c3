"""How long a grammar may keep the engine, which computes its masks between everyone's steps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SECONDS_PER_MASK = 0.1
RESERVE_SECONDS = 1.0


@dataclass
class MaskBudget:
    """A few slow masks are paid for from the reserve, which quick ones fill again."""

    seconds: float = RESERVE_SECONDS

    @property
    def spent(self) -> bool:
        return self.seconds < 0

    def earn(self) -> None:
        if not self.spent:
            self.seconds = min(RESERVE_SECONDS, self.seconds + SECONDS_PER_MASK)

    @contextmanager
    def charging(self) -> Iterator[None]:
        started = time.thread_time()  # a busy host must not count against the grammar
        yield
        self.seconds -= time.thread_time() - started
