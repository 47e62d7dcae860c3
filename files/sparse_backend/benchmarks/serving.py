"""`vllm bench serve` against three servers of one TP 8 rank's shapes, without speculation.

    python -m benchmarks.serving FOLDER    # writes two models of 18 and 14 GB there, if it has none

The servers share one Hopper GPU and are timed in turn.
"""

import argparse
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import torch
from vllm.benchmarks import serve as bench_serve
from vllm.utils.argparse_utils import FlexibleArgumentParser

from benchmarks.w4a16 import write_w4a16_model
from devtools import configs
from devtools.server import MODEL_NAME, Server, rendered, serving
from devtools.synthetic import write_model

CONFIG = configs.one_rank(24)  # with 16, one user's step takes longer than its kernels
COMMON_FLAGS = {
    "max-model-len": 16384,
    "max-num-seqs": 32,
    "max-num-batched-tokens": 8192,
    "kv-cache-memory-bytes": 3 << 30,
    "gpu-memory-utilization": 0.2,
    "enable-prefix-caching": False,
}
STOCK_ATTENTION = {"attention-backend": "FLASH_ATTN_MLA_SPARSE", "kernel-config": None}
GGUF_STACK = STOCK_ATTENTION | {
    "worker-cls": "benchmarks.gguf_stack_worker.GGUFStackWorker",
    "attention-config": {"sparse_mla_force_mqa": True},
}


class Load(NamedTuple):
    users: int
    requests: int
    prompt_tokens: int
    answer_tokens: int
    figure: str


LOADS = {
    "decode, 1 user": Load(1, 2, 2200, 200, "median_itl_ms"),
    "decode, 8 users": Load(8, 8, 2200, 100, "median_itl_ms"),
    "decode, 32 users": Load(32, 32, 2200, 100, "median_itl_ms"),
    "prefill, 8k tokens": Load(1, 3, 8192, 1, "median_ttft_ms"),
}


def milliseconds(server: Server, tokenizer: Path, load: Load, *more: str) -> float:
    parser = FlexibleArgumentParser()
    bench_serve.add_cli_args(parser)
    options = {
        "base-url": server.url,
        "model": MODEL_NAME,
        "tokenizer": tokenizer,
        "dataset-name": "random",
        "random-input-len": load.prompt_tokens,
        "random-output-len": load.answer_tokens,
        "num-prompts": load.requests,
        "max-concurrency": load.users,
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    with redirect_stdout(io.StringIO()):
        result = bench_serve.main(
            parser.parse_args([*arguments, "--ignore-eos", "--disable-tqdm", *more])
        )
    if (
        result["completed"] != load.requests
        or result["total_input_tokens"] < 0.99 * load.requests * load.prompt_tokens
    ):
        raise RuntimeError(f"The load did not run as asked. See {server.log}.")
    return result[load.figure]


def write_models(folder: Path) -> tuple[Path, Path]:
    gguf, w4a16 = folder / "gguf", folder / "w4a16"
    if not gguf.exists():
        write_model(gguf, CONFIG)
    if not w4a16.exists():
        write_w4a16_model(w4a16, CONFIG, "cuda")
        torch.cuda.empty_cache()
    return gguf, w4a16


def main() -> None:
    parser = argparse.ArgumentParser(description="Time whole servers beside each other.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    gguf, w4a16 = write_models(folder)
    rivals: dict[str, tuple[Path, dict[str, Any]]] = {
        "ours": (gguf, {}),
        "gguf-stack": (gguf, GGUF_STACK),
        "stock-w4a16": (w4a16, STOCK_ATTENTION),
    }
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        starts = {
            name: pool.submit(
                stack.enter_context,
                serving(rendered(model, "gpu", COMMON_FLAGS | flags), folder / f"{name}.log"),
            )
            for name, (model, flags) in rivals.items()
        }
        failures = {name: start.exception() for name, start in starts.items() if start.exception()}
        for name, failure in failures.items():
            print(f"{name} is left out: {failure}")
        servers = {name: start.result() for name, start in starts.items() if name not in failures}
        print(torch.cuda.get_device_name())
        for label, load in LOADS.items():
            times = {name: milliseconds(server, gguf, load) for name, server in servers.items()}
            cells = [
                f"{name} {time:.2f} ({time / times['ours']:.2f}x)" for name, time in times.items()
            ]
            print(f"{label:<20} {load.figure}:", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
