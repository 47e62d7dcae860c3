"""A release: an immutable folder with all that decides how the service behaves."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common import paths
from ..common.records import publish, read_record, short_hash
from ..common.system import record_text, write_file, write_link

# The unit names its release, whose id is a hash of the unit.
ID_PLACEHOLDER = "@RELEASE@"


@dataclass(frozen=True)
class Release:
    id: str

    @classmethod
    def linked(cls, link: Path) -> "Release | None":
        return cls(link.readlink().name) if link.exists() else None

    @property
    def path(self) -> Path:
        return paths.RELEASES / self.id

    @property
    def manifest(self) -> dict[str, Any]:
        return read_record(self.path / "manifest.json")

    @property
    def unit(self) -> str:
        return (self.path / "vllm.service").read_text(encoding="utf-8")

    @property
    def leader(self) -> dict[str, str]:
        """The name and address of the host that starts it, if it is a follower's."""
        return self.manifest.get("leader", {})

    @property
    def builds(self) -> set[Path]:
        """The folders that it may share with other releases."""
        return {Path(self.manifest[name]) for name in ("python_env", "plugin")}

    def write(self, files: dict[str, str]) -> None:
        paths.RELEASES.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=paths.RELEASES, prefix="."))
        for name, text in files.items():
            # systemd reads the environment as root, and users may keep secrets in it.
            write_file(scratch / name, text, 0o600 if name == "environment" else 0o644)
        scratch.chmod(0o755)
        publish(scratch, self.path)


def compose(
    manifest: dict[str, Any], serve_yaml: str, environment: dict[str, str], unit: str
) -> tuple[Release, dict[str, str]]:
    """Return the release with these parts, and its files by name."""
    release = Release(short_hash([manifest, serve_yaml, environment, unit]))
    return release, {
        "manifest.json": record_text(manifest),
        "serve.yaml": serve_yaml,
        "environment": environment_file(environment),
        "vllm.service": unit.replace(ID_PLACEHOLDER, release.id),
    }


def environment_file(environment: dict[str, str]) -> str:
    """Quote variables for EnvironmentFile=, which expands neither % nor $."""
    escaped = {name: re.sub(r'(["\\`$])', r"\\\1", value) for name, value in environment.items()}
    return "".join(f'{name}="{value}"\n' for name, value in sorted(escaped.items()))


def stored() -> list[Release]:
    """Every release on the host, the most recently deployed first."""
    folders = sorted(paths.RELEASES.glob("[!.]*"), key=lambda path: -path.stat().st_mtime)
    return [Release(folder.name) for folder in folders]


def startable(link: Path) -> Release | None:
    """The linked release, unless only a group's leader can start it."""
    release = Release.linked(link)
    return release if release and not release.leader else None


def make_current(release: Release) -> None:
    current = Release.linked(paths.CURRENT)
    if current and current != release:
        write_link(paths.PREVIOUS, current.path)
    write_link(paths.CURRENT, release.path)


def prune(spare: int, keeping: Release | None = None) -> None:
    """Keep the current and previous releases and `spare` more. Models are never removed."""
    linked = {Release.linked(paths.CURRENT), Release.linked(paths.PREVIOUS), keeping}
    releases = stored()
    old = [release for release in releases if release not in linked][spare:]
    needed = {build for release in releases if release not in old for build in release.builds}
    unneeded = {build for release in old for build in release.builds} - needed
    for build in unneeded:
        _remove(build)
        _remove(paths.SERVICE_HOME / "pycache" / build.relative_to("/"))
    for release in old:
        _remove(release.path)


def _remove(folder: Path) -> None:
    """Rename first, so that half a folder is never taken for a whole one."""
    if folder.exists():
        doomed = folder.with_name(f".{folder.name}")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(folder.rename(doomed))
