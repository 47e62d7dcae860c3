"""Count what eight ranks read from the disk between them, when they load one file. Needs no GPU.

python -m benchmarks.disk_reads FOLDER    # writes a model of 7 GB there, if it has none

Run it where the page cache cannot hold that model, as under `systemd-run -p MemoryMax=3G`.
"""

import argparse
import multiprocessing
import os
import resource
from multiprocessing.synchronize import Barrier
from pathlib import Path

import torch

from devtools import configs
from devtools.synthetic import write_model
from sparse_backend.gguf.architecture import model_weights
from sparse_backend.gguf.plan import Plan
from sparse_backend.gguf.slices import SliceReader

CONFIG = configs.glm_5(
    num_hidden_layers=12, first_k_dense_replace=1, n_routed_experts=16, vocab_size=32768
)
RANKS = 8
BLOCK_BYTES = 512  # getrusage's unit


def read_slices(plan: Plan, rank: int, barrier: Barrier | None) -> None:
    """The loader's own order of reads, without the repacking."""
    reader = SliceReader(torch.device("cpu"), RANKS)
    for layer in model_weights(plan.config):
        if barrier:
            barrier.wait()
        for weight in layer:
            for part in plan.slices(weight, rank):
                reader.read(part)


def bytes_read(plan: Plan, files: list[Path], in_step: bool) -> int:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
    processes = multiprocessing.get_context("fork")
    barrier = processes.Barrier(RANKS) if in_step else None
    ranks = [processes.Process(target=read_slices, args=(plan, r, barrier)) for r in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        if rank.exitcode:
            raise RuntimeError(f"A rank ended with {rank.exitcode}. Allow more memory.")
    return BLOCK_BYTES * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - before)


def main() -> None:
    parser = argparse.ArgumentParser(description="Count eight ranks' reads from the disk.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = list(folder.glob("*.gguf")) or write_model(folder, CONFIG)
    plan, size = Plan.checked(folder, CONFIG, RANKS), sum(path.stat().st_size for path in files)
    for label, in_step in (("in step, as the loader does", True), ("each at its own pace", False)):
        print(f"{label}: {bytes_read(plan, files, in_step) / size:.2f}x the {size / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
