"""One rank's part of a stored tensor, and its way from the file to the device."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

from sparse_backend.gguf.blocks import Blocks
from sparse_backend.gguf.file import StoredTensor, stored_bytes

PIECE_BYTES = 8 << 20
MOST_THREADS = 16


@dataclass(frozen=True)
class Slice:
    """Values `start` to `stop` along `axis` (negative). Columns are cut between blocks."""

    tensor: StoredTensor
    axis: int
    start: int
    stop: int

    @classmethod
    def of_rank(cls, tensor: StoredTensor, split: int | None, rank: int, ranks: int) -> "Slice":
        if split is None:
            return cls(tensor, -1, 0, tensor.shape[-1])
        share = tensor.shape[split] // ranks
        return cls(tensor, split, rank * share, (rank + 1) * share)

    @property
    def shape(self) -> tuple[int, ...]:
        shape = list(self.tensor.shape)
        shape[self.axis] = self.stop - self.start
        return tuple(shape)

    @property
    def nbytes(self) -> int:
        return stored_bytes(self.tensor.type, math.prod(self.shape))

    def within(self, file: np.ndarray) -> np.ndarray:
        """A view of this slice in the bytes of its file."""
        tensor = self.tensor
        whole = file[tensor.offset : tensor.offset + tensor.nbytes].reshape(tensor.byte_shape)
        index = [slice(None)] * whole.ndim
        bounds = (self.start, self.stop)
        if self.axis == -1:
            index[-1] = slice(*(stored_bytes(tensor.type, bound) for bound in bounds))
        else:
            index[self.axis] = slice(*bounds)
        return whole[tuple(index)]


class SliceReader:
    """Copies slices to a device, in pieces, on several threads.

    One thread takes page faults and gathers short rows at about 2 GB/s, and a GPU reads pinned
    memory ten times faster than mapped memory.
    """

    def __init__(self, device: torch.device, ranks_on_host: int = 1) -> None:
        self.device = device
        threads = len(os.sched_getaffinity(0)) // ranks_on_host
        self._threads = min(max(threads, 2), MOST_THREADS)
        self._map = cache(_map_file)

    def read(self, part: Slice) -> Blocks:
        source = part.within(self._map(part.tensor.path))
        target = torch.empty(source.shape, dtype=torch.uint8, device=self.device)
        stream = torch.cuda.current_stream(self.device) if target.is_cuda else None
        step = max(PIECE_BYTES // source[:1].nbytes, 1)

        @torch.inference_mode()
        def copy(start: int) -> None:
            piece = source[start : start + step]
            staged = torch.empty(piece.shape, dtype=torch.uint8, pin_memory=target.is_cuda)
            np.copyto(staged.numpy(), piece)
            with torch.cuda.StreamContext(stream):
                target[start : start + step].copy_(staged)

        with ThreadPoolExecutor(self._threads, initializer=self._use_device) as pool:
            list(pool.map(copy, range(0, len(source), step)))
        return Blocks(part.tensor.type, target)

    def _use_device(self) -> None:
        # A new thread starts on GPU 0, where pinning memory would open a context for every rank.
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)


def _map_file(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, mode="r"))
