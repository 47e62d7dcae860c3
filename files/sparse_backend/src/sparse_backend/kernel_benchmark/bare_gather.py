"""Read scattered rows and do nothing with them: the least that attention over them can take."""

import torch
import triton
import triton.language as tl

from sparse_backend.kernels.device import await_inputs, gpu_of, launch, overlap_options

_ROWS = 32  # of a program
_TAIL = 64  # words; a row is a power of two of them, and at most so many more


@triton.jit
def _read_rows(
    cache: tl.tensor, indices: tl.tensor, checksums: tl.tensor, WORDS: tl.constexpr,
    HEAD: tl.constexpr, TAIL: tl.constexpr, ROWS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    await_inputs(OVERLAP)
    row = tl.load(indices + tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    start, tail = cache + row.to(tl.int64) * WORDS, HEAD + tl.arange(0, TAIL)
    first, second = tl.load(start + tl.arange(0, HEAD)), tl.load(start + tail, tail < WORDS, 0)
    tl.store(checksums + tl.program_id(0), tl.sum(first >> 16) + tl.sum(second >> 16))


def bare_gather(cache: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """The sum of the 32-bit words' upper halves in each 32 of the rows."""
    words, checksums = cache.view(torch.int32), indices.new_empty(indices.numel() // _ROWS)
    head = triton.next_power_of_2(words.shape[1] - _TAIL)
    launch(
        _read_rows, (len(checksums),), words, indices, checksums, words.shape[1],
        head, _TAIL, _ROWS, **overlap_options(gpu_of(cache.device)),
    )  # fmt: skip
    return checksums
