"""The whole serving path on one GPU, against transformers and stock vLLM.

The model has random weights and the shapes of one TP 8 rank of GLM-5. It is written as shards,
merged by the deployment's own code, and served as the role serves the glm-5-q4 profile, at TP 1.
"""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import torch

from devtools import configs
from devtools.gpu_check import claims
from devtools.gpu_check.claims import Claim, decoding_error
from devtools.oracle import load_oracle, prompt_logprobs
from devtools.server import Server, rendered, serving
from devtools.soak import soak
from devtools.synthetic import write_model, write_tokenizer
from plugins.module_utils.gguf.merge import merge

LARGEST_RATIO = 2.5  # of our error to stock vLLM's
USERS = 32
SAMPLING: dict[str, Any] = claims.SAMPLING | {"max_tokens": 256}
CONFIG, PROMPT_TOKENS = configs.one_rank(4), 8192
SCORED_PROMPTS = 2
# The other servers share the GPU, and need no graphs.
SIDE_BY_SIDE = {
    "enforce-eager": True,
    "max-model-len": 2 * PROMPT_TOKENS,
    "kv-cache-memory-bytes": 1 << 30,
    "gpu-memory-utilization": 0.15,
}
STOCK = {"attention-backend": None, "kernel-config": None}
VARIANTS: dict[str, dict[str, Any]] = {
    "fp8": {"kv-cache-dtype": "fp8"},
    "fp8_ds_mla": {"kv-cache-dtype": "fp8_ds_mla"},
    "scrambled": {"worker-cls": "devtools.gpu_check.scrambled_worker.ScrambledWorker"},
}

Prompts = list[list[int]]


def write_merged_model(folder: Path) -> None:
    shards = write_model(folder, CONFIG, mtp=True, shards=4)
    merge(shards[0], folder / "model.gguf")
    for shard in shards:
        shard.unlink()


def write_bf16_model(oracle: Any, folder: Path) -> None:
    weights = {
        name: value if name.endswith("e_score_correction_bias") else value.bfloat16()
        for name, value in oracle.state_dict().items()
    }
    oracle.save_pretrained(folder, state_dict=weights)
    CONFIG.save_pretrained(folder)
    write_tokenizer(folder, CONFIG.vocab_size)


class Answers(NamedTuple):
    scores: torch.Tensor  # of the first prompts
    continuation: dict[str, Any]  # of the last


class Findings(NamedTuple):
    alone: Answers
    together: list[dict[str, Any]]
    acceptance: float
    log: str


def ask(server: Server, prompts: Prompts) -> Answers:
    scores = [server.prompt_logprobs(prompt) for prompt in prompts[:SCORED_PROMPTS]]
    return Answers(torch.stack(scores), server.complete(prompts[-1], **SAMPLING))


def greedy_acceptance(server: Server, prompts: Prompts, pool: ThreadPoolExecutor) -> float:
    """The share of drafts that are right. Sampling from random weights would accept almost none."""
    names = [f"vllm:spec_decode_num_{kind}_tokens_total" for kind in ("accepted", "draft")]
    before = np.array([server.metric(name) for name in names])
    list(pool.map(partial(server.complete, max_tokens=64, ignore_eos=True), prompts))
    accepted, drafted = np.array([server.metric(name) for name in names]) - before
    return accepted / drafted


async def sample_in_every_way(server: Server) -> None:
    """With one client, since a batch runs the kernels of its most demanding request."""
    async with httpx.AsyncClient(base_url=server.url, timeout=60) as client:
        await soak(client, seconds=20, clients=1, longest_prompt=256)


def exercise_deployment(model: Path, prompts: Prompts) -> Findings:
    """The last prompt is answered alone, and the others at once."""
    flags = claims.default_profile_flags() | {"tensor-parallel-size": 1}
    settings = rendered(model, "gpu", flags, has_mtp=True)
    with serving(settings, model.parent / "ours.log") as server, ThreadPoolExecutor(USERS) as pool:
        print(f"ready in {server.ready_seconds:.0f} s", flush=True)
        asyncio.run(sample_in_every_way(server))
        return Findings(
            ask(server, prompts),
            list(pool.map(partial(server.complete, **SAMPLING), prompts[:-1])),
            greedy_acceptance(server, [prompt[:16] for prompt in prompts], pool),
            server.log.read_text(),
        )


def ask_variant(name: str, model: Path, flags: dict[str, Any], prompts: Prompts) -> Answers:
    settings = rendered(model, "gpu", SIDE_BY_SIDE | flags)
    with serving(settings, model.parent / f"{name}.log") as server:
        return ask(server, prompts)


def check(folder: Path) -> list[Claim]:
    gguf, bf16 = folder / "gguf", folder / "bf16"
    shape = (USERS + 1, PROMPT_TOKENS)
    prompts = np.random.default_rng(0).integers(2, CONFIG.vocab_size, shape).tolist()
    write_merged_model(gguf)
    ours = exercise_deployment(gguf, prompts)

    ask_with = partial(ask_variant, prompts=prompts)
    with ThreadPoolExecutor(len(VARIANTS)) as pool:  # before the oracle fills the GPU
        answers = pool.map(ask_with, VARIANTS, repeat(gguf), VARIANTS.values())
        by_server = {"default cache": ours.alone} | dict(zip(VARIANTS, answers, strict=True))
    of_scrambled = by_server.pop("scrambled")

    oracle = load_oracle(gguf, "cuda")
    write_bf16_model(oracle, bf16)
    expected = torch.stack([prompt_logprobs(oracle, p) for p in prompts[:SCORED_PROMPTS]])

    def error(scores: torch.Tensor) -> float:
        return (scores - expected)[:, 2 * CONFIG.index_topk :].abs().mean().item()

    middle = USERS // 2
    errors = {"decoding in a batch": decoding_error(oracle, prompts[middle], ours.together[middle])}
    for name, (scores, continuation) in by_server.items():
        errors[f"{name}, prompts"] = error(scores)
        errors[f"{name}, decoding"] = decoding_error(oracle, prompts[-1], continuation)
    print("our mean absolute errors:", errors, flush=True)
    del oracle
    gc.collect()
    torch.cuda.empty_cache()
    stock, scrambled = error(ask_with("stock", bf16, STOCK).scores), error(of_scrambled.scores)
    print(f"stock vLLM's: {stock:.4f}; with our indexer scrambled: {scrambled:.4f}")

    lengths = {len(choice["token_ids"]) for choice in ours.together}
    return [
        *claims.serves_as_deployed(ours.log),
        (
            "JIT monitor activated" in ours.log and "during inference:" not in ours.log,
            "nothing compiled while serving",
        ),
        (lengths == {SAMPLING["max_tokens"]}, f"{USERS} prompts of {PROMPT_TOKENS} tokens at once"),
        (
            ours.acceptance > 20 / CONFIG.vocab_size,
            f"MTP beats chance: {ours.acceptance:.1%} right",
        ),
        *(
            (e <= LARGEST_RATIO * stock, f"{name}: {e / stock:.2f}x stock's error")
            for name, e in errors.items()
        ),
        (scrambled > LARGEST_RATIO * stock, f"a scrambled indexer fails: {scrambled / stock:.2f}x"),
    ]
