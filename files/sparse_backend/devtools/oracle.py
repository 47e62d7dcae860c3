"""What a GGUF model should answer: transformers in float32, on the gguf package's values."""

from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import gguf
import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from transformers import GlmMoeDsaConfig, GlmMoeDsaForCausalLM

from devtools.conversion import assemble
from devtools.random_blocks import dequantize
from sparse_backend.gguf.blocks import Blocks

FLOAT32_NOISE = 5e-6  # relative, after a few layers
FP8_MAX = torch.finfo(torch.float8_e4m3fn).max


def _as_fp8(vectors: torch.Tensor) -> torch.Tensor:
    largest = vectors.abs().amax(-1, keepdim=True).clamp(min=1e-4)
    scale = (largest / FP8_MAX).log2().ceil().exp2()
    return (vectors / scale).to(torch.float8_e4m3fn).float() * scale


class _Fp8Scores(TorchFunctionMode):
    """The indexer's first product is of its queries and keys. vLLM rounds both to FP8."""

    rounded = False
    nudge = 0.0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.matmul and not self.rounded:
            self.rounded = True
            args = _as_fp8(args[0] * (1 + self.nudge)), _as_fp8(args[1].mT * (1 + self.nudge)).mT
        return function(*args, **kwargs or {})


def _with_fp8_scores(forward: Any, *args: Any, **kwargs: Any) -> Any:
    with _Fp8Scores():
        return forward(*args, **kwargs)


def load_oracle(folder: Path, device: str = "cpu") -> GlmMoeDsaForCausalLM:
    stored = {t.name: t for path in folder.glob("*.gguf") for t in gguf.GGUFReader(path).tensors}

    def values_of(name: str) -> torch.Tensor:
        data, quant = np.array(stored[name].data).view(np.uint8), stored[name].tensor_type
        if device == "cpu":
            return torch.from_numpy(dequantize(data, quant))
        # NumPy takes minutes for a large model. The tests hold these values to its, bit for bit.
        return Blocks(quant, torch.from_numpy(data).to(device)).dequantize(torch.float32)

    config = GlmMoeDsaConfig.from_pretrained(
        folder, dtype="float32", experts_implementation="eager"
    )
    with torch.device(device):
        model = GlmMoeDsaForCausalLM(config).eval().requires_grad_(False)
    for name, parameter in model.state_dict().items():
        parameter.copy_(assemble(name, values_of))
    for layer in model.model.layers:
        if indexer := layer.self_attn.indexer:
            indexer.forward = partial(_with_fp8_scores, indexer.forward)
    return model


def prompt_logprobs(model: GlmMoeDsaForCausalLM, tokens: list[int]) -> torch.Tensor:
    """The log-probability of each token but the first."""
    ids = torch.tensor(tokens, device=model.device)
    logprobs = model(ids[None], use_cache=False).logits[0, :-1].log_softmax(-1)
    return logprobs.gather(1, ids[1:, None])[:, 0].cpu()


def hangs_on_rounding(model: GlmMoeDsaForCausalLM, tokens: list[int]) -> bool:
    """Whether float32's last bits decide an FP8 rounding, and that the indexer's choice.

    Two sound implementations disagree on such a prompt.
    """
    results = []
    for nudge in (-FLOAT32_NOISE, FLOAT32_NOISE):
        with mock.patch.object(_Fp8Scores, "nudge", nudge):
            results.append(prompt_logprobs(model, tokens))
    return not torch.equal(*results)


def prompt_beyond_top_k(model: GlmMoeDsaForCausalLM) -> list[int]:
    """For a tiny model, and chosen without a look at a server's answer."""
    rng, config = np.random.default_rng(0), model.config
    prompts = (rng.integers(2, config.vocab_size, config.index_topk + 22) for _ in range(200))
    return next(p for p in map(np.ndarray.tolist, prompts) if not hangs_on_rounding(model, p))


def greedy_tokens(model: GlmMoeDsaForCausalLM, tokens: list[int], count: int) -> list[int]:
    """Exactly `count`: an end-of-text token is one like any other."""
    ids = torch.tensor([tokens], device=model.device)
    answer = model.generate(ids, max_new_tokens=count, do_sample=False, eos_token_id=None)
    return answer[0, len(tokens) :].tolist()
