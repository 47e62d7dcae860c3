"""vLLM warms its sampler up with every option on, and compiles the plainer forms mid-request.

Every request in the batch waits for that, and its worker has no hook for a plugin's warm-up.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from vllm import SamplingParams

from sparse_backend.patches.checked import replaced

_PLAINER_SAMPLING: list[dict[str, Any]] = [
    {"temperature": 0},
    {"temperature": 0, "repetition_penalty": 1.1},
    {"temperature": 1},
    {"temperature": 0.5},
    {"top_p": 0.5},
    {"top_k": 5},
]
_MOST_LOGPROBS = 1024  # beyond it, the kernel loops


def with_plainer_sampling(stock_pass: Callable[..., None]) -> Callable[..., None]:
    return partial(_warm_up, stock_pass)


def _warm_up(
    stock_pass: Callable[..., None], runner: Any, *steps: Any, greedy: bool = False
) -> None:
    stock_pass(runner, *steps, greedy=greedy)
    if greedy:  # vLLM's second pass, for speculation
        return
    for options in _PLAINER_SAMPLING:
        sampling = partial(SamplingParams, logprobs=0, **options)
        with replaced(SamplingParams, {"for_sampler_warmup": sampling}):
            stock_pass(runner, *steps)
    if runner.is_last_pp_rank:
        _warm_up_logprobs(runner.model_config, runner.device)


def _warm_up_logprobs(model: Any, device: torch.device) -> None:
    from vllm.v1.worker.gpu.sample.logprob import compute_token_logprobs

    most = _MOST_LOGPROBS if model.max_logprobs < 0 else min(model.max_logprobs, _MOST_LOGPROBS)
    for dtype in {model.dtype, torch.float32}:  # processed logits are float32
        logits = torch.zeros(1, model.get_vocab_size(), dtype=dtype, device=device)
        for alternatives in range(most + 1):
            compute_token_logprobs(logits, logits.new_zeros(1, 1 + alternatives, dtype=torch.int64))
