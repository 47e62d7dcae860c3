"""Measures the links between the GPUs, as a deployment's job, so that no other runs beside it."""

from ..common import paths
from ..common.jobs import Progress
from ..common.records import Record, read_or_forget
from ..links.tuning import Tuning
from . import door, service
from .drain import take_down
from .release import startable


def measure_links(tuning: Tuning, progress: Progress) -> Record:
    """The proved release begins to load again at once, in case the play has been stopped."""
    was_up = service.is_up()
    if was_up:
        progress.enter("check the tuner")
        tuning.check()
    try:
        if was_up:
            take_down(progress, read_or_forget(paths.SETTINGS).get("drain_timeout", 0))
        progress.enter("measure the links")
        tuning.measure()
    finally:
        if was_up:
            door.reopen()
            if startable(paths.CURRENT):
                service.fall_back()
    return {"outcome": "measured", "message": "The links were measured."}
