"""Small JSON records that survive a crash, and file digests that are computed only once."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict  # noqa: UP035

from .refusal import Refusal, gib

FORMAT = 1
BLOCK_BYTES = 256 << 10
HASH_THREADS = 8

Record = Dict[str, Any]  # noqa: UP006 (preflight must start on an old Python, to refuse its host)


class DamagedRecord(Refusal):
    """The file is there, and holds no record."""


def read_record(path: Path) -> Record:
    """The record at `path`, or an empty one if there is none."""
    try:
        record = dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise DamagedRecord(f"{path} is damaged ({error}). Remove it and run again.") from error
    if record.pop("format", FORMAT) > FORMAT:
        raise Refusal(f"{path} was written by a newer release of glmserve. Use that release.")
    return record


def read_or_forget(path: Path) -> Record:
    """For a record that can be made again: a damaged one counts as none."""
    try:
        return read_record(path)
    except DamagedRecord:
        return {}


def write_record(path: Path, record: Record) -> None:
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("w") as file:
        json.dump({"format": FORMAT, **record}, file, indent=1)
    publish(draft, path)


def publish(draft: Path, final: Path) -> None:
    """Rename, so that after a power cut `final` is whole or is as it was."""
    sync(draft)
    draft.replace(final)
    sync(final.parent)


@contextmanager
def descriptor(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    number = os.open(path, flags, 0o644)
    try:
        yield number
    finally:
        os.close(number)


def sync(path: Path) -> None:
    with descriptor(path) as number:
        os.fsync(number)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with descriptor(folder) as number:
        fcntl.flock(number, fcntl.LOCK_EX)
        yield


def stamp(path: Path) -> list[int] | None:
    """Size and modification time: while they stay, the file is taken to be unchanged."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return [status.st_size, status.st_mtime_ns]


def blocks(path: Path, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        left = (path.stat().st_size if end is None else end) - start
        while left > 0 and (block := file.read(min(left, BLOCK_BYTES))):
            left -= len(block)
            yield block


def sha256(path: Path, start: int = 0, end: int | None = None) -> str:
    digest = hashlib.sha256()
    for block in blocks(path, start, end):
        digest.update(block)
    return digest.hexdigest()


def hash_changed_files(paths: Iterable[Path], ledger: Record) -> None:
    """Make `ledger[path.name]` each file's stamp and SHA-256, reading only files that changed."""

    def refresh(path: Path) -> None:
        before = stamp(path)
        if ledger.get(path.name, {}).get("stamp") != before:
            ledger[path.name] = {"stamp": before, "sha256": sha256(path)}

    with ThreadPoolExecutor(HASH_THREADS) as pool:
        list(pool.map(refresh, paths))


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def is_full(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < BLOCK_BYTES


def require_space(folder: Path, needed: int, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise Refusal(
            f"Too little disk: {purpose} needs {gib(needed)} more in {folder}, and {gib(free)} "
            "is free. Free some space or choose another disk, then run again."
        )
