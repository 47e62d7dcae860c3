"""Full-width layers at tensor parallel 8, with graphs and drafts, beside the same on one rank."""

import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import torch

from devtools import configs
from devtools.gpu_check.claims import (
    SAMPLING,
    Claim,
    decoding_error,
    default_profile_flags,
    serves_as_deployed,
)
from devtools.gpu_check.sharing import SHARING_ENVIRONMENT
from devtools.oracle import load_oracle, prompt_logprobs
from devtools.server import Server, rendered, serving, stage
from devtools.synthetic import write_model

RANKS = 8
LARGEST_RATIO = 1.25  # of the error at eight ranks to the error at one
CONFIG = configs.glm_5(num_hidden_layers=3, first_k_dense_replace=1, n_routed_experts=32)
PROMPT_TOKENS, USERS, ANSWER_TOKENS = 4400, 32, 48
SABOTAGE = ["3", "model.layers.1.mlp.experts.gate_up_proj"]  # one rank's slice of one matrix

WORKERS = "devtools.gpu_check.rank_workers"
SMALL = {
    "max-model-len": 8192,
    "max-num-seqs": USERS,
    "max-num-batched-tokens": 1024,  # the size from which the ranks share out a step's tokens
    "compilation-config": {"cudagraph_capture_sizes": [2, 2 * USERS]},
    "kv-cache-memory-bytes": 512 << 20,
    "gpu-memory-utilization": 0.03,
    "worker-extension-cls": f"{WORKERS}.Saboteur",
}
SHARING_FLAGS = {
    "worker-cls": f"{WORKERS}.SharingWorker",
    "distributed-executor-backend": "mp",
    "disable-custom-all-reduce": True,
}

SCORED = np.random.default_rng(5).integers(2, CONFIG.vocab_size, PROMPT_TOKENS).tolist()
# Half are short. The others reach beyond top-k, from a prefix that is cached.
CONTINUED = [SCORED[n : n + 9] for n in range(USERS // 2)]
CONTINUED += [SCORED[: PROMPT_TOKENS - 47 - 64 * n] for n in range(USERS // 2)]


class Answers(NamedTuple):
    scores: torch.Tensor
    continuations: list[dict[str, Any]]


class Findings(NamedTuple):
    sound: Answers
    sabotaged: Answers | None
    drafts: float
    log: str


def ask(server: Server, tokens: int) -> Answers:
    scores = server.prompt_logprobs(SCORED)

    def answer(number: int) -> dict[str, Any]:
        return server.complete(CONTINUED[number], max_tokens=tokens, **SAMPLING | {"seed": number})

    with ThreadPoolExecutor(USERS) as pool:
        return Answers(scores, list(pool.map(answer, range(USERS))))


def exercise(model: Path, ranks: int) -> Findings:
    shares = 1 < ranks > torch.cuda.device_count()
    flags = default_profile_flags() | SMALL | {"tensor-parallel-size": ranks}
    settings = rendered(model, "gpu", flags | (SHARING_FLAGS if shares else {}), has_mtp=True)
    settings["environment"] |= SHARING_ENVIRONMENT if shares else {}
    settings["environment"]["VLLM_SERVER_DEV_MODE"] = "1"  # opens the two routes below
    stage(settings)
    with serving(settings, model.parent / f"{ranks}-ranks.log") as server:
        print(f"tensor parallel {ranks} is ready in {server.ready_seconds:.0f} s", flush=True)
        sound, sabotaged = ask(server, ANSWER_TOKENS), None
        if ranks > 1:
            call = {"method": "take_neighbours_slice", "args": SABOTAGE}
            httpx.post(f"{server.url}/collective_rpc", json=call, timeout=120).raise_for_status()
            httpx.post(f"{server.url}/reset_prefix_cache", timeout=120).raise_for_status()
            sabotaged = ask(server, ANSWER_TOKENS // 4)
        drafts = server.metric("vllm:spec_decode_num_draft_tokens_total")
        return Findings(sound, sabotaged, drafts, server.log.read_text())


def errors(oracle: Any, answers: Answers) -> dict[str, float]:
    """Mean absolute errors of log-probabilities."""
    on_prompt = (answers.scores - prompt_logprobs(oracle, SCORED)).abs()
    decoding = map(partial(decoding_error, oracle), CONTINUED, answers.continuations)
    return {
        "prompt within top-k": on_prompt[: CONFIG.index_topk].mean().item(),
        "prompt beyond top-k": on_prompt[CONFIG.index_topk :].mean().item(),
        "decoding": statistics.mean(decoding),
    }


def check(folder: Path) -> list[Claim]:
    model = folder / "gguf"
    write_model(model, CONFIG, mtp=True, shards=3)
    with ThreadPoolExecutor() as pool:
        one, eight = pool.map(partial(exercise, model), (1, RANKS))
    assert eight.sabotaged
    oracle = load_oracle(model, "cuda")
    alone, split, wrong = (errors(oracle, a) for a in (one.sound, eight.sound, eight.sabotaged))

    def beside_one_rank(found: dict[str, float], name: str) -> str:
        return f"{found[name]:.4f}, {found[name] / alone[name]:.2f}x one rank's {alone[name]:.4f}"

    own_nccl = re.search(r"Using \[[^]]*'PYNCCL'[^]]*\] all-reduce backends.*'tp", eight.log)
    return [
        *serves_as_deployed(eight.log),
        (bool(own_nccl), "vLLM's own NCCL communicator is in use"),
        (eight.drafts > 0, f"{eight.drafts:.0f} drafts were verified"),
        *(
            (split[name] <= LARGEST_RATIO * error, f"{name}: {beside_one_rank(split, name)}")
            for name, error in alone.items()
        ),
        *(
            (
                wrong[name] > LARGEST_RATIO * error,
                f"a neighbour's slice fails, {name}: {beside_one_rank(wrong, name)}",
            )
            for name, error in alone.items()
        ),
    ]
