"""vLLM warms up two sizes of its log-probability kernel, and compiles the others mid-request.

Every request in the batch waits for that, and its worker has no hook for a plugin's warm-up.
"""

from collections.abc import Callable
from typing import Any

import torch

from sparse_backend.patches.checked import patch, require

_WHY = "compile the log-probability kernel before serving"
_WIDEST = 1024  # beyond it, the kernel loops


def warm_up_logprobs_too() -> None:
    patch(
        "vllm.v1.worker.gpu_worker:warmup_kernels",
        _with_logprobs,
        "model_runner worker_execute_model worker_sample_tokens",
        why=_WHY,
    )


def _with_logprobs(stock_warm_up: Callable[..., None]) -> Callable[..., None]:
    def warm_up(runner: Any, *steps: Any) -> None:
        stock_warm_up(runner, *steps)
        if not runner.is_last_pp_rank:
            return
        target = "vllm.v1.worker.gpu.sample.logprob:compute_token_logprobs"
        compute = require(target, "logits token_ids", why=_WHY)
        model = runner.model_config
        most = _WIDEST if model.max_logprobs < 0 else min(model.max_logprobs, _WIDEST)
        for dtype in {model.dtype, torch.float32}:  # processed logits are float32
            logits = torch.zeros(1, model.get_vocab_size(), dtype=dtype, device=runner.device)
            for alternatives in range(most + 1):
                compute(logits, logits.new_zeros(1, 1 + alternatives, dtype=torch.int64))

    return warm_up
