"""A release: an immutable folder with all that decides how the service behaves."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..common import paths
from ..common.files import file_diffs, read_file, record_text, write_file, write_link
from ..common.records import Record, publish, read_or_forget, short_hash
from ..common.sandbox import environment_file

# The unit names its release, whose id is a hash of the unit.
ID_PLACEHOLDER = "@RELEASE@"
FILES = ("manifest.json", "serve.yaml", "environment", "vllm.service")
PROVED_MARK = ".proved"

# Units of format 1 have no agent of their own, and lack the two steps that prove a start.
CHECK_FILES = f"\n[Service]\nExecStartPre=+{paths.COMMAND} check-files {ID_PLACEHOLDER}\n"
ADMIT = f"ExecStartPost=+{paths.COMMAND} admit {ID_PLACEHOLDER}\n"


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
    def manifest(self) -> Record:
        return read_or_forget(self.path / "manifest.json")

    @property
    def agent(self) -> Path | None:
        return Path(agent) if (agent := self.manifest.get("agent")) else None

    @property
    def unit(self) -> str:
        steps = "" if self.agent else CHECK_FILES + ("" if self.leader else ADMIT)
        return self._text("vllm.service") + steps.replace(ID_PLACEHOLDER, self.id)

    @property
    def leader(self) -> dict[str, str]:
        """The name and address of the host that starts it, if it is a follower's."""
        return self.manifest.get("leader", {})

    @property
    def builds(self) -> set[Path]:
        """The folders that it may share with other releases."""
        manifest = self.manifest
        return {Path(manifest[key]) for key in ("python_env", "plugin", "agent") if key in manifest}

    @property
    def was_proved(self) -> bool:
        """Format 1 kept no mark, so its releases get the benefit of the doubt."""
        return (self.path / PROVED_MARK).exists() or bool(self.manifest and not self.agent)

    def is_damaged(self) -> bool:
        """The id is a hash of the files, so they can be checked against it."""
        variables = re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"\n', self._text("environment"), re.S)
        environment = {name: re.sub(r"\\(.)", r"\1", value) for name, value in variables}
        unit = self._text("vllm.service").replace(self.id, ID_PLACEHOLDER)
        return compose(self.manifest, self._text("serve.yaml"), environment, unit)[0] != self

    def differs_from(self, files: dict[str, str]) -> bool:
        return bool(file_diffs({self.path / name: text for name, text in files.items()}))

    def write(self, files: dict[str, str]) -> None:
        """Write a new release at one stroke, or repair one where it stands."""
        paths.RELEASES.mkdir(parents=True, exist_ok=True)
        is_new = not self.path.exists()
        folder = Path(tempfile.mkdtemp(dir=paths.RELEASES, prefix=".")) if is_new else self.path
        for name, text in files.items():
            # systemd reads the environment as root, and users may keep secrets in it.
            write_file(folder / name, text, 0o600 if name == "environment" else 0o644)
        if is_new:
            folder.chmod(0o755)
            publish(folder, self.path)

    def _text(self, name: str) -> str:
        return read_file(self.path / name) or ""


def compose(
    manifest: Record, serve_yaml: str, environment: dict[str, str], unit: str
) -> tuple[Release, dict[str, str]]:
    """Return the release with these parts, and its files by name."""
    release = Release(short_hash([manifest, serve_yaml, environment, unit]))
    unit = unit.replace(ID_PLACEHOLDER, release.id)
    texts = (record_text(manifest), serve_yaml, environment_file(environment), unit)
    return release, dict(zip(FILES, texts, strict=True))


def stored() -> list[Release]:
    """Every release on the host, the most recently deployed first."""
    folders = sorted(paths.RELEASES.glob("[!.]*"), key=lambda path: -path.stat().st_mtime)
    return [Release(folder.name) for folder in folders]


def startable(link: Path) -> Release | None:
    """The linked release, unless only a group's leader can start it."""
    release = Release.linked(link)
    return release if release and not release.leader else None


def make_current(release: Release) -> None:
    write_file(release.path / PROVED_MARK, "")  # which also dates the folder
    current = Release.linked(paths.CURRENT)
    if current and current != release:
        write_link(paths.PREVIOUS, current.path)
    write_link(paths.CURRENT, release.path)


def prune(spare: int, keeping: Release | None = None) -> None:
    """Keep the current and previous releases, and `spare` more that were once proved."""
    releases = stored()
    linked = {Release.linked(paths.CURRENT), Release.linked(paths.PREVIOUS), keeping}
    kept = [each for each in releases if each in linked]
    kept += [each for each in releases if each not in linked and each.was_proved][:spare]
    old = [each for each in releases if each not in kept]
    needed = {build for each in kept for build in each.builds} | {paths.COMMAND.resolve().parent}
    if all(each.builds for each in kept):  # a damaged manifest no longer says what it needs
        for build in {build for each in old for build in each.builds} - needed:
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
