"""Moves runs of bytes from a shard into the whole file.

The bytes bypass the page cache, whose upkeep is most of the CPU time of an ordinary copy, and
which a model of this size would only flush. Two steps are in flight, so reads overlap writes.
"""

from __future__ import annotations

import errno
import mmap
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from ..common.records import blocks, descriptor
from ..common.refusal import Refusal
from .shards import Run, padded

PAGE = 4096  # direct I/O moves whole pages
STEP_BYTES = (4 << 20) - PAGE  # a step's buffer takes one more page
THREADS = 2


def copy_runs(shard: Path, whole: Path, runs: list[Run]) -> None:
    """Returns once the bytes are on disk."""
    with ExitStack() as files:
        source = _open_direct(files, shard, os.O_RDONLY)
        direct = _open_direct(files, whole, os.O_WRONLY)
        cached = files.enter_context(descriptor(whole, os.O_WRONLY))

        def copy(steps: list[Run]) -> None:
            buffer = _buffer(STEP_BYTES + PAGE)
            for step in steps:
                skipped = step.source % PAGE
                end = skipped + step.size
                if os.preadv(source, [buffer[: padded(end, PAGE)]], step.source - skipped) < end:
                    raise Refusal(f"{shard.name} was truncated during the merge. Run again.")
                buffer[: step.size] = buffer[skipped:end]
                target, done = cached if step.size % PAGE else direct, 0
                while done < step.size:
                    done += os.pwrite(target, buffer[done : step.size], step.target + done)

        steps = [step for run in runs for step in _steps(run)]
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(copy, [steps[first::THREADS] for first in range(THREADS)]))
        os.fdatasync(cached)


def _buffer(size: int) -> memoryview:
    """Direct I/O pins each page of its buffer, so huge pages halve the copy's CPU time."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel that has none
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def _steps(run: Run) -> Iterator[Run]:
    """Pieces that are whole pages of the target, and the part of a page at either end."""
    position, end = run.target, run.target + run.size
    while position < end:
        if position % PAGE or end - position < PAGE:
            size = min(PAGE - position % PAGE, end - position)
        else:
            size = min(STEP_BYTES, (end - position) // PAGE * PAGE)
        yield Run(run.source + position - run.target, position, size)
        position += size


def _open_direct(files: ExitStack, path: Path, flags: int) -> int:
    try:
        return files.enter_context(descriptor(path, flags | os.O_DIRECT))
    except OSError as error:
        if error.errno != errno.EINVAL:  # a file system without direct I/O
            raise
        return files.enter_context(descriptor(path, flags))


def holds_runs(shard: Path, whole: Path, runs: list[Run]) -> bool:
    with descriptor(whole) as target:
        for run in runs:
            position = run.target
            for block in blocks(shard, run.source, run.source + run.size):
                if os.pread(target, len(block), position) != block:
                    return False
                position += len(block)
    return True
