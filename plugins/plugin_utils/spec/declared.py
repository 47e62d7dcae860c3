"""The variables that the roles declare in their argument specs."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

COLLECTION = Path(__file__).parents[3]
DAY = 86_400
# Argument specs have no place for these.
RANGES = {
    "preflight_probe_timeout": (1, DAY),
    "nvidia_driver_reboot_timeout": (1, DAY),
    "link_tuning_timeout": (5, DAY),
    "gateway_port": (1, 65_535),
    "gateway_max_body_mib": (1, 1024),
    "gateway_timeout": (1, 7 * DAY),
    "vllm_service_group_port": (1024, 65_535),
    "vllm_service_start_timeout": (1, 7 * DAY),
    "vllm_service_drain_timeout": (0, DAY),
    "vllm_service_gate_timeout": (1, DAY),
    "vllm_service_stall_timeout": (10, 7 * DAY),
    "vllm_service_spare_releases": (0, 100),
    "benchmark_contexts": (1, 100_000_000),
    "benchmark_concurrencies": (1, 10_000),
    "benchmark_output_tokens": (1, 1_000_000),
    "benchmark_requests_per_client": (1, 10_000),
}

Options = dict[str, dict[str, Any]]


@cache
def entry_points() -> dict[str, Options]:
    """Each role's entry points by name."""
    return {
        path.parents[1].name: yaml.load(path.read_bytes(), yaml.CSafeLoader)["argument_specs"]
        for path in sorted(COLLECTION.glob("roles/*/meta/argument_specs.yml"))
    }


def inputs(role: str) -> Options:
    entries = entry_points()[role].values()
    return {name: option for entry in entries for name, option in entry.get("options", {}).items()}


def outputs(role: str) -> set[str]:
    """A spec declares one with a line of its description that begins `Sets C(name)`."""
    lines = (line for entry in entry_points()[role].values() for line in entry["description"])
    return {match[1] for line in lines if (match := re.match(r"Sets C\((\w+)\)", line))}


def settings(role: str | None = None) -> Options:
    """What users may set: the inputs that are no role's output."""
    handed_on = {name for each in entry_points() for name in outputs(each)}
    return {
        name: option
        for each in ([role] if role else entry_points())
        for name, option in inputs(each).items()
        if name not in handed_on
    }
