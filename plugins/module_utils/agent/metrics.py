"""The deployment's own figures for Prometheus, in a file that the gateway serves."""

import json
import time
from contextlib import suppress
from typing import Any

from ..common import paths
from ..common.commands import unit_property
from ..common.files import write_file
from ..common.records import read_or_forget, write_record
from ..common.refusal import Refusal
from . import deployments, door, service
from .release import Release

INTERVAL = 10


def note_stall() -> None:
    write_record(paths.STALLS, {"count": read_or_forget(paths.STALLS).get("count", 0) + 1})


def exposition() -> str:
    gate, outcome = read_or_forget(paths.LAST_GATE), deployments.JOB.last().get("outcome")
    labels = None
    if release := Release.linked(paths.CURRENT):
        model = json.dumps(release.manifest.get("model", {}).get("name", ""), ensure_ascii=False)
        labels = f'{{release="{release.id}",model={model}}}'
    figures: list[tuple[str, Any, str]] = [
        (f"release_info{labels}", labels and 1, "The proved release."),
        ("gateway_closed", not door.is_open(), "Whether clients get 503."),
        ("deployment_running", deployments.JOB.is_running(), "Whether a deployment is running."),
        (
            "last_deployment_success",
            outcome and outcome in deployments.SUCCESSES,
            "Whether the last deployment ended with its release serving.",
        ),
        ("last_gate_success", gate.get("passed"), "Whether the last gate passed."),
        ("last_gate_timestamp_seconds", gate.get("time"), "When the last gate ended."),
        (
            "watchdog_restarts_total",
            read_or_forget(paths.STALLS).get("count", 0),
            "Restarts of an engine that made no progress.",
        ),
        (
            "crash_restarts_total",
            unit_property(service.UNIT, "NRestarts") or 0,
            "Restarts after vLLM ended by itself.",
        ),
        ("updated_timestamp_seconds", time.time(), "When the watchdog wrote these figures."),
    ]
    return "".join(_lines(*figure) for figure in figures if figure[1] is not None)


def _lines(series: str, value: float | str, meaning: str) -> str:
    name = f"glmserve_{series.partition('{')[0]}"
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\nglmserve_{series} {float(value)}\n"


def publish_forever() -> None:
    while True:
        with suppress(Refusal, OSError):  # the file's own timestamp shows that it is stale
            write_file(paths.METRICS, exposition())
        time.sleep(INTERVAL)
