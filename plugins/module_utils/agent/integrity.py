"""Whether all that a release runs on is as it was when it was written, built or hashed."""

from pathlib import Path

from ..common.builds import COMPLETE, damaged_files
from ..common.records import read_or_forget, short_hash, stamp
from ..common.refusal import Refusal
from .release import FILES, Release

MODEL_MANIFEST = "manifest.json"


def require_intact(release: Release) -> None:
    if release.is_damaged():
        damaged = [release.path]
    else:
        damaged = [path for build in sorted(release.builds) for path in damaged_files(build)]
        damaged += [path for path, known in _model_files(release).items() if stamp(path) != known]
    if damaged:
        listing = ", ".join(map(str, damaged[:3])) + (" and more" if len(damaged) > 3 else "")
        raise Refusal(
            f"Release {release.id} may not start, because this is gone or has changed: {listing}. "
            "Run the site playbook with that release's settings, which repairs it."
        )


def fingerprint(release: Release) -> str:
    """Changes with any repair, so that a process which ran on damaged files is restarted."""
    files = [release.path / name for name in FILES]
    files += [build / COMPLETE for build in sorted(release.builds)]
    return short_hash([stamp(path) for path in [*files, *_model_files(release)]])


def _model_files(release: Release) -> dict[Path, list[int]]:
    """Each with the size and time that it had when it was hashed."""
    folder = Path(release.manifest.get("model", {}).get("path", release.path))
    files = read_or_forget(folder / MODEL_MANIFEST).get("files", {})
    stamps = {folder / name: file["stamp"] for name, file in sorted(files.items())}
    return stamps or {folder / MODEL_MANIFEST: []}
