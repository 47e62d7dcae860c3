"""How many tokens of context a GPU has room for, worked out as vLLM will measure it."""

from __future__ import annotations

from dataclasses import dataclass

from ..common.records import Record
from ..common.refusal import GIB, Refusal, gib
from .stages import Stage, stages

# From vLLM's log, with GLM-5's shapes on an H200. scripts/gpu-check holds them against it.
RESERVED_BYTES = int(2.5 * GIB)  # the driver's share, the CUDA context and vLLM's margin
WORKSPACE_BYTES = 2 * GIB  # activations. For other models than GLM-5, this floor is all we know
LAYER_BUFFER_BYTES = int(3.4 * GIB / 78)
LAYER_GRAPH_BYTES = int(1.7 * GIB / 78)

FLOAT32_BYTES, BF16_BYTES = 4, 2
VALUES_PER_SCALE = 128


def cache_shape(config: Record, ranks: int, indexers: int) -> Record:
    """What one GPU keeps for each token. Every GPU holds the whole of a latent cache."""
    if "kv_lora_rank" in config:
        values, rope = config["kv_lora_rank"], config.get("qk_rope_head_dim", 0)
    else:
        heads = config.get("num_attention_heads", ranks)
        head_size = config.get("head_dim") or config.get("hidden_size", 0) // heads
        heads_here = max(1, (config.get("num_key_value_heads") or heads) // ranks)
        values, rope = 2 * head_size * heads_here, 0
    return {
        "layers": config.get("num_hidden_layers", 0),
        "values": values,
        "rope_values": rope,
        "indexers": indexers,
        "index_values": config.get("index_head_dim", 0),
    }


def cache_bytes_per_token(shape: Record, cache_type: str, drafts: bool) -> int:
    values, rope = shape["values"], shape["rope_values"]
    if cache_type == "fp8_ds_mla":
        row = values + FLOAT32_BYTES * values // VALUES_PER_SCALE + BF16_BYTES * rope
    else:
        row = (values + rope) * (1 if cache_type.startswith("fp8") else BF16_BYTES)
    index_key = shape["index_values"] + FLOAT32_BYTES * shape["index_values"] // VALUES_PER_SCALE
    return (shape["layers"] + drafts) * row + (shape["indexers"] + drafts) * index_key


@dataclass(frozen=True)
class Fit:
    """In bytes, on one GPU."""

    usable: float
    weights: float
    workspace: float
    per_token: float
    cache_limit: float

    @classmethod
    def of(
        cls, plan: Record, flags: Record, gpu_bytes: int, partition: list[int] | None = None
    ) -> Fit:
        """On the GPU that runs out first."""
        given = {name: value for name, value in flags.items() if value is not None}
        fits = [cls._of(each, plan, given, gpu_bytes) for each in stages(plan, flags, partition)]
        return min(fits, key=lambda fit: fit.room / (fit.per_token or 1))

    @classmethod
    def _of(cls, stage: Stage, plan: Record, flags: Record, gpu_bytes: int) -> Fit:
        cache = plan["cache"] | {"layers": stage.layers, "indexers": stage.indexers}
        per_layer = LAYER_BUFFER_BYTES + (0 if flags.get("enforce-eager") else LAYER_GRAPH_BYTES)
        return cls(
            min(gpu_bytes * _share(flags), gpu_bytes - RESERVED_BYTES),
            stage.weights - flags.get("cpu-offload-gb", 0) * GIB,
            WORKSPACE_BYTES + (per_layer * stage.layers if plan["cache"]["indexers"] else 0),
            cache_bytes_per_token(cache, str(flags.get("kv-cache-dtype", "auto")), stage.drafts),
            flags.get("kv-cache-memory-bytes", gpu_bytes),
        )

    @property
    def room(self) -> float:
        return min(self.usable - self.weights - self.workspace, self.cache_limit)

    @property
    def tokens(self) -> int:
        return int(self.room / self.per_token)


def _share(flags: Record) -> float:
    """Unless told otherwise, vLLM takes all that it finds free after its warm-up."""
    if "kv-cache-memory-bytes" in flags:
        return 1
    measures = flags.get("enable-extensible-kv-cache", True)
    return float(flags.get("gpu-memory-utilization", 1 if measures else 0.92))


def check_fit(
    plan: Record, flags: Record, gpu_bytes: int | None, partition: list[int] | None = None
) -> None:
    """Refuse a model that leaves no room for one request of the longest allowed length."""
    if not gpu_bytes:
        return
    fit = Fit.of(plan, flags, gpu_bytes, partition)
    budget = f"{gib(max(fit.usable, 0))} of the GPU's {gib(gpu_bytes)}"
    if fit.room <= 0:
        raise Refusal(
            f"The model does not fit: the fullest GPU would hold {gib(fit.weights)} of weights and "
            f"{gib(fit.workspace)} of workspace, and vLLM may use {budget}. Raise "
            "tensor-parallel-size, lift any gpu-memory-utilization, or choose a smaller model."
        )
    context = flags.get("max-model-len") or plan["context"]
    if isinstance(context, int) and context * fit.per_token > fit.room:
        raise Refusal(
            f"A context of {context} tokens does not fit: its cache takes "
            f"{gib(context * fit.per_token)} of the fullest GPU. vLLM may use {budget}, and "
            f"{gib(fit.weights)} of weights leave {gib(fit.room)} for the cache. "
            f"Set max-model-len to {fit.tokens} or less."
        )
