"""Stand-ins for links that hang, crash, change data or are simply faster, as changes to try."""

import os
import signal
import time
from collections.abc import Callable

import torch
from vllm.distributed import get_tp_group

from sparse_backend.link_tuning import collectives
from sparse_backend.link_tuning.changes import Change

Collective = Callable[[torch.Tensor], torch.Tensor]
FAULTS = [Change(name, {"STAND_IN_FAULT": name}) for name in ("hangs", "crashes", "corrupts")]
FASTER = Change("faster", {"STAND_IN_FASTER": "1"})


def _faulty(collective: Collective, delay: float) -> Collective:
    """Only the last rank is affected."""

    def call(hidden: torch.Tensor) -> torch.Tensor:
        fault = os.environ.get("STAND_IN_FAULT") if get_tp_group().is_last_rank else None
        if fault == "hangs":
            time.sleep(1e6)
        if fault == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0 if "STAND_IN_FASTER" in os.environ else delay)
        sums = collective(hidden)
        if fault == "corrupts":  # one value, and only for some inputs
            sums[-1, -1] += sums[0, 0] % 2
        return sums

    return call


def install(delay: float = 0) -> None:
    """Each call takes `delay` seconds longer, except with FASTER."""
    collectives.CASES[:] = [
        case._replace(collective=_faulty(case.collective, delay)) for case in collectives.CASES
    ]
