"""How a model's layers are dealt out to pipeline stages, and what each stage then holds."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple

from ..common.records import Record
from ..common.refusal import Refusal

PARTITION = "VLLM_PP_LAYER_PARTITION"


class Stage(NamedTuple):
    """On each of its GPUs."""

    weights: int
    layers: int
    indexers: int
    drafts: bool


def uses_drafts(plan: Record, flags: Record) -> bool:
    """A flag that is null has been turned off."""
    return bool(plan["has_mtp"]) and flags.get("speculative-config", True) is not None


def _count(flags: Record) -> int:
    return flags.get("pipeline-parallel-size") or 1


def can_balance(plan: Record, flags: Record) -> bool:
    """A plan has no layers if the tensors' names do not tell them apart."""
    return _count(flags) > 1 and bool(plan["layer_bytes"])


def _ends(plan: Record, drafts: bool) -> tuple[int, int]:
    """What the first and the last stage hold besides their layers."""
    embedding, draft = plan["embedding_bytes"], plan["draft_bytes_per_rank"]
    head = plan["gpu_bytes_per_rank"] - draft - embedding - sum(plan["layer_bytes"])
    return embedding, head + (draft + embedding if drafts else 0)  # a draft needs its own copy


def balanced(plan: Record, flags: Record) -> list[int]:
    """The number of layers for each stage that makes the fullest as light as can be."""
    count, layers = _count(flags), len(plan["layer_bytes"])
    if count > layers:
        raise Refusal(f"The model has {layers} layers, too few for {count} pipeline stages.")
    first, last = _ends(plan, uses_drafts(plan, flags))
    before = [0, *(first + total for total in accumulate(plan["layer_bytes"]))]
    before[-1] += last
    # By the number of layers dealt out: the stages' bytes, fullest first, and their layers.
    best: dict[int, tuple[list[int], list[int]]] = {0: ([], [])}
    for _ in range(count):
        best = {
            end: min(
                (sorted([*sizes, before[end] - before[start]], reverse=True), [*dealt, end - start])
                for start, (sizes, dealt) in best.items()
                if start < end
            )
            for end in range(min(best) + 1, layers + 1)
        }
    return best[layers][1]


def stages(plan: Record, flags: Record, partition: list[int] | None = None) -> list[Stage]:
    """`partition` is the user's, if any."""
    drafts, cache = uses_drafts(plan, flags), plan["cache"]
    if not can_balance(plan, flags):
        weights = plan["gpu_bytes_per_rank"] - (0 if drafts else plan["draft_bytes_per_rank"])
        amounts = (weights, cache["layers"], cache["indexers"])
        weights, layers, indexers = (amount // _count(flags) for amount in amounts)
        return [Stage(weights, layers, indexers, drafts)]
    edges = [0, *accumulate(partition or balanced(plan, flags))]
    if edges[-1] != len(plan["layer_bytes"]):
        raise Refusal(f"{PARTITION} must add up to the model's {len(plan['layer_bytes'])} layers.")
    first, last = _ends(plan, drafts)
    return [
        Stage(
            sum(plan["layer_bytes"][start:end]) + first * (start == 0) + last * (end == edges[-1]),
            end - start,
            sum(start <= layer < end for layer in plan["indexer_layers"]),
            drafts and end == edges[-1],
        )
        for start, end in pairwise(edges)
    ]
