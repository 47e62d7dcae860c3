"""A tuning as lines of text, for the play, the status and the benchmark's page."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from ..common.records import Record
from .topology import Place

WIDTH = 100


def table(gpus: list[Place], advice: list[str], result: Record) -> list[str]:
    remedies = [
        line
        for text in advice
        for line in textwrap.wrap(
            text, WIDTH, initial_indent="! ", subsequent_indent="  ", break_long_words=False
        )
    ]
    parts = [_wiring(gpus), remedies, _timings(result)]
    return [line for part in parts if part for line in ["", *part]][1:]


def _aligned(rows: Sequence[Sequence[object]], sides: str) -> list[str]:
    """`sides` has < or > for each column."""
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(len(row[column]) for row in cells) for column in range(len(sides))]
    form = "  ".join(f"{{:{sides[column]}{width}}}" for column, width in enumerate(widths))
    return [form.format(*row).rstrip() for row in cells]


def _wiring(gpus: list[Place]) -> list[str]:
    rows = [
        (
            *(each.gpu.number, each.gpu.address),
            f"{each.gpu.generation} ×{each.gpu.width}" if each.gpu.width else None,
            *(each.switch, each.socket, each.node, each.iommu),
        )
        for each in gpus
    ]
    heading = ("GPU", "Address", "PCIe", "Switch", "Socket", "NUMA node", "IOMMU")
    return _aligned([heading, *rows], "<" * len(heading)) if rows else []


def _timings(result: Record) -> list[str]:
    sizes = result["tokens"]
    rows = [
        (
            row["name"],
            *([f"{time:,.1f}" for time in row["microseconds"]] or [""] * len(sizes)),
            row["verdict"],
        )
        for row in result["rows"]
    ]
    winner = result["environment"]
    chosen = " ".join(f"{name}={value}" for name, value in (winner or {}).items())
    return [
        *_aligned([("µs to sum tokens:", *sizes, ""), *rows], f"<{'>' * len(sizes)}<"),
        f"Each change is tried on top of those kept, and must gain {result['margin']:.0%}. "
        f"It took {result['seconds']:.0f} s.",
        f"Chosen: {chosen or ('nothing works' if winner is None else 'the defaults')}",
    ]
