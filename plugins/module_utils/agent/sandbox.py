"""Commands that run as a release's service would: same user, environment and restrictions."""

from ..common.sandbox import confined
from .release import Release

# What concerns the server alone. A second owner of its RuntimeDirectory would delete its socket.
LIFECYCLE = ("Type", "Exec", "Restart", "Timeout", "RuntimeDirectory", "SyslogIdentifier")


def sandboxed(release: Release, *command: str, seconds: int | None = None) -> list[str]:
    section = release.unit.split("[Service]\n")[1].split("\n[")[0]
    lines = [
        line for line in section.splitlines() if line and not line.startswith(("#", *LIFECYCLE))
    ]
    return confined(lines, *command, seconds=seconds)
