"""What is left when DKMS could not build the driver's module."""

from __future__ import annotations

import re
from pathlib import Path

from ..common import apt

BUILDS = Path("/var/lib/dkms")
QUOTED_LINES = 8


def failed_build(since: float) -> str | None:
    """The compiler's errors. apt's own output has only the log's path."""
    logs = [log for log in BUILDS.glob("nvidia*/*/build/make.log") if log.stat().st_mtime >= since]
    if not logs:
        return None
    lines = logs[0].read_text(errors="replace").strip().splitlines()
    errors = [line for line in lines if re.search(r"\berror\b|not found|\*\*\*", line, re.I)]
    quoted = [lines[0], *(errors[:QUOTED_LINES] or lines[-QUOTED_LINES:])]
    return "\n".join([f"From {logs[0].name}:", *(f"  {line[:300]}" for line in quoted)])


def remove_unbuilt_modules() -> None:
    """Or every later call of apt would try the same build first, and fail with it."""
    if names := [name for name in apt.unconfigured() if re.search("nvidia.*dkms", name)]:
        apt.remove(*names)
