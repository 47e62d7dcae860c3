"""The error for a model or a setting that cannot be served."""

from collections.abc import Sequence

LISTED_PROBLEMS = 12


class ModelError(ValueError):
    """The model cannot be served as it is. The message says why, and what to do."""


def refuse(heading: str, problems: Sequence[str], remedy: str) -> None:
    """Raise one error for all of `problems`, if there are any."""
    if not problems:
        return
    lines = [f"  - {problem}" for problem in problems[:LISTED_PROBLEMS]]
    if len(problems) > LISTED_PROBLEMS:
        lines.append(f"  - and {len(problems) - LISTED_PROBLEMS} more")
    raise ModelError("\n".join([f"{heading}:", *lines, remedy]))
