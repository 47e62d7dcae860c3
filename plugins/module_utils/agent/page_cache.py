"""Reads a model into the page cache, so that its start does not wait for the disk."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..common.host import Host

CHUNK_BYTES = 1 << 30


def warm(folder: Path) -> None:
    """Read a model while the old release still serves, unless it would push itself out."""
    sizes = {path: path.stat().st_size for path in folder.iterdir() if path.is_file()}
    if sum(sizes.values()) > 0.9 * Host().available_memory_bytes:
        return
    chunks = [(path, at) for path, size in sizes.items() for at in range(0, size, CHUNK_BYTES)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda chunk: _read(*chunk), chunks))


def _read(path: Path, offset: int) -> None:
    """sendfile to /dev/null copies nothing, so pages that are cached cost next to no time."""
    end = offset + CHUNK_BYTES
    with path.open("rb") as source, Path(os.devnull).open("wb") as sink:
        while offset < end and (
            sent := os.sendfile(sink.fileno(), source.fileno(), offset, end - offset)
        ):
            offset += sent
