"""The error that a user can act on."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import get_close_matches

GIB = 1 << 30


class Refusal(Exception):
    """The job cannot be done as asked. The message names the cause and the remedy."""


def explained(error: object) -> str:
    """An error as the operator gets it: with a remedy for a full disk, and no URL's password."""
    text = re.sub(r"(?<=://)[^/\s]+@", "", str(error))
    if "No space left on device" in text:
        return f"{text}\nA disk on the host is full: see `df -h`. Free some space, and run again."
    return text


def gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB / 10 else f"{size / (1 << 20):.1f} MiB"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A suggestion for a misspelt name, or nothing."""
    matches = get_close_matches(name.lower(), list(known), n=1, cutoff=cutoff)
    return f"Did you mean {matches[0]}?" if matches else ""
