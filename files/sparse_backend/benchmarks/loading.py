"""Time one of eight ranks from the page cache to ready weights, on layers of GLM-5's full width.

python -m benchmarks.loading FOLDER    # writes a model of 13 GB there, if it has none

It needs a GPU of 80 GB.
"""

import argparse
import threading
import time
from itertools import chain, cycle, islice
from pathlib import Path

import torch

from devtools import configs
from devtools.synthetic import write_model
from sparse_backend.gguf.architecture import Role, Weight, model_weights
from sparse_backend.gguf.plan import Plan
from sparse_backend.gguf.slices import SliceReader
from sparse_backend.matrices.build import build_matrix

CONFIG = configs.glm_5(num_hidden_layers=3, first_k_dense_replace=1)
RANKS = 8


class PeakHostMemory(threading.Thread):
    """Of this process, leaving out the file's pages. Pinned memory counts as shared memory."""

    daemon, peak = True, 0

    def run(self) -> None:
        while True:
            lines = Path("/proc/self/status").read_text().splitlines()
            sizes = [line.split()[1] for line in lines if line.startswith(("RssAnon", "RssShmem"))]
            self.peak = max(self.peak, 1024 * sum(map(int, sizes)))
            time.sleep(0.01)


def whole_model(plan: Plan) -> list[Weight]:
    """GLM-5's 78 layers, as repeats of the file's dense layer and of its layers of experts."""
    embedding, dense, *sparse, head = model_weights(plan.config)
    whole = configs.glm_5()
    layers = [dense] * whole.first_k_dense_replace
    layers += islice(cycle(sparse), whole.num_hidden_layers - len(layers))
    return list(chain(embedding, *layers, head))


def load(plan: Plan, weights: list[Weight], rank: int, ranks_on_host: int) -> str:
    reader = SliceReader(torch.device("cuda", 0), ranks_on_host)
    before, started = torch.cuda.memory_allocated(), time.perf_counter()
    loaded: list[object] = []
    for weight in weights:
        parts = [reader.read(part) for part in plan.slices(weight, rank)]
        if weight.role is Role.MATRIX:
            loaded.append(build_matrix(parts, torch.bfloat16))
        else:
            loaded += [part.dequantize(torch.bfloat16) for part in parts]
        del parts
    torch.cuda.synchronize()
    seconds, held = time.perf_counter() - started, torch.cuda.memory_allocated() - before
    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    own = sum(part.nbytes for weight in weights for part in plan.slices(weight, rank))
    return (
        f"{own / 1e9:.2f} GB at {own / 1e9 / seconds:.1f} GB/s; on the GPU {held / own:.3f}x that, "
        f"and {reserved / own:.3f}x with the allocator's gaps"
    )


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description="Time the loading of one rank.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not any(folder.glob("*.gguf")):
        write_model(folder, CONFIG)
    plan, memory = Plan.checked(folder, CONFIG, RANKS), PeakHostMemory()
    memory.start()
    print(torch.cuda.get_device_name())
    print("rank 0, with the kernels' first use:", load(plan, plan.weights, 0, 1))
    for rank, sharers in [(3, 1), (5, 2), (7, RANKS)]:
        print(
            f"rank {rank}, with 1/{sharers} of the cores:", load(plan, plan.weights, rank, sharers)
        )
    print("rank 1, all layers, with 1/2 of the cores:", load(plan, whole_model(plan), 1, 2))
    print(f"peak anonymous and pinned host memory: {memory.peak / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
