"""Launch each kernel of a loaded layer once, and require that they agree.

A kernel that cannot run then stops start-up, not a request. And our kernels read Humming's layout:
on a GPU that this project has never run on, agreeing with Humming's shows that they read it right.
"""

import torch

from sparse_backend.errors import ModelError
from sparse_backend.kernels.packed import experts, linear
from sparse_backend.layers.experts import MixtureOfExperts
from sparse_backend.matrices.humming_kernels import EXPERT_ROUTES, LINEAR_TOKENS
from sparse_backend.matrices.matrix import Matrix

LARGEST_DISAGREEMENT = 0.1  # rounding gives about 0.01, and a misread layout over 1


def warm_up_linear(name: str, matrix: Matrix, columns: int) -> None:
    batches = sorted({1, *linear.BATCHES, *LINEAR_TOKENS, LINEAR_TOKENS[-1] + 1})
    x = _inputs(batches[-1], columns)
    _compare(name, {tokens: matrix.linear(x[:tokens])[0].float() for tokens in batches})


def warm_up_experts(name: str, layer: MixtureOfExperts) -> None:
    for_humming = (routes // layer.top_k for routes in EXPERT_ROUTES)
    batches = sorted({1, *linear.BATCHES, *experts.BATCHES, *for_humming})
    x = _inputs(batches[-1], layer.router.shape[1])
    layer.route(x[:1])
    ids, weights = layer.route(x)  # once for all, since its paths may break a tie differently
    _compare(name, {n: layer.run_experts(x[:n], ids[:n], weights[:n])[0].float() for n in batches})


def _inputs(tokens: int, columns: int) -> torch.Tensor:
    generator = torch.Generator("cuda").manual_seed(0)
    return torch.randn(tokens, columns, generator=generator, device="cuda", dtype=torch.bfloat16)


def _compare(name: str, first_token: dict[int, torch.Tensor]) -> None:
    alone = first_token[1]
    if not alone.isfinite().all():
        raise ModelError(
            f"{name} gives NaN or infinity. Its weights are damaged: fetch them again."
        )
    for tokens, result in first_token.items():
        if not (result - alone).norm() <= LARGEST_DISAGREEMENT * alone.norm():
            raise ModelError(
                f"{name} gives a token one result alone and another in a batch of {tokens}, so a "
                f"kernel is wrong on this {torch.cuda.get_device_name()}. Check that "
                "humming-kernels is the version that vLLM pins; if it is, report this as a bug."
            )
