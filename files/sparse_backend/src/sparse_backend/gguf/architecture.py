"""What a `glm-dsa` GGUF holds for a configuration, and where each tensor goes in vLLM's model."""

import math
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from sparse_backend.errors import ModelError, refuse
from sparse_backend.support import SUPPORT

Config = Any  # transformers' GlmMoeDsaConfig
SIGMOID_GATING = 2

# The axis that tensor parallelism splits.
WHOLE, ROWS, COLUMNS, HEADS = None, -2, -1, -3


class Role(Enum):
    MATRIX = auto()  # stays quantized; several sources are stacked by rows
    PARAMETER = auto()  # dequantized into a parameter
    KEY_VALUE = auto()  # attn_k_b and attn_v_b, dequantized into kv_b_proj


@dataclass(frozen=True)
class Source:
    name: str
    shape: tuple[int, ...]
    split: int | None = WHOLE


@dataclass(frozen=True)
class Weight:
    target: str  # a module for Role.MATRIX, else a parameter
    role: Role
    sources: tuple[Source, ...]


def _matrix(target: str, *sources: Source) -> Weight:
    return Weight(target, Role.MATRIX, sources)


def _parameter(target: str, name: str, *shape: int) -> Weight:
    return Weight(target, Role.PARAMETER, (Source(name, shape),))


def _prefixed(weights: list[Weight], module: str, block: int) -> list[Weight]:
    return [
        Weight(
            f"{module}.{weight.target}",
            weight.role,
            tuple(Source(f"blk.{block}.{s.name}", s.shape, s.split) for s in weight.sources),
        )
        for weight in weights
    ]


def _attention(config: Config) -> list[Weight]:
    hidden, heads = config.hidden_size, config.num_attention_heads
    query, latent = config.q_lora_rank, config.kv_lora_rank
    nope, rope, value = config.qk_nope_head_dim, config.qk_rope_head_dim, config.v_head_dim
    return [
        _parameter("input_layernorm.weight", "attn_norm.weight", hidden),
        _matrix(
            "self_attn.fused_qkv_a_proj",
            Source("attn_q_a.weight", (query, hidden)),
            Source("attn_kv_a_mqa.weight", (latent + rope, hidden)),
        ),
        _parameter("self_attn.q_a_layernorm.weight", "attn_q_a_norm.weight", query),
        _parameter("self_attn.kv_a_layernorm.weight", "attn_kv_a_norm.weight", latent),
        _matrix(
            "self_attn.q_b_proj", Source("attn_q_b.weight", (heads * (nope + rope), query), ROWS)
        ),
        Weight(
            "self_attn.kv_b_proj.weight",
            Role.KEY_VALUE,
            (
                Source("attn_k_b.weight", (heads, latent, nope), HEADS),
                Source("attn_v_b.weight", (heads, value, latent), HEADS),
            ),
        ),
        _matrix("self_attn.o_proj", Source("attn_output.weight", (hidden, heads * value), COLUMNS)),
        _parameter("post_attention_layernorm.weight", "ffn_norm.weight", hidden),
    ]


def _indexer(config: Config) -> list[Weight]:
    hidden, heads, width = config.hidden_size, config.index_n_heads, config.index_head_dim
    module = "self_attn.indexer"
    return [
        _matrix(
            f"{module}.wq_b",
            Source("indexer.attn_q_b.weight", (heads * width, config.q_lora_rank)),
        ),
        _parameter(f"{module}.wk.weight", "indexer.attn_k.weight", width, hidden),
        _parameter(f"{module}.weights_proj.weight", "indexer.proj.weight", heads, hidden),
        _parameter(f"{module}.k_norm.weight", "indexer.k_norm.weight", width),
        _parameter(f"{module}.k_norm.bias", "indexer.k_norm.bias", width),
    ]


def _gated_mlp(module: str, suffix: str, *shape: int) -> list[Weight]:
    *experts, width, hidden = shape
    return [
        _matrix(
            f"{module}.gate_up_proj",
            Source(f"ffn_gate{suffix}.weight", shape, ROWS),
            Source(f"ffn_up{suffix}.weight", shape, ROWS),
        ),
        _matrix(
            f"{module}.down_proj",
            Source(f"ffn_down{suffix}.weight", (*experts, hidden, width), COLUMNS),
        ),
    ]


def _feed_forward(config: Config, block: int) -> list[Weight]:
    hidden, width = config.hidden_size, config.moe_intermediate_size
    experts = config.n_routed_experts
    if block < config.first_k_dense_replace:
        return _gated_mlp("mlp", "", config.intermediate_size, hidden)
    return [
        _parameter("mlp.router", "ffn_gate_inp.weight", experts, hidden),
        _parameter("mlp.router_bias", "exp_probs_b.bias", experts),
        *_gated_mlp("mlp.experts", "_exps", experts, width, hidden),
        *_gated_mlp("mlp.shared_expert", "_shexp", width, hidden),
    ]


def model_weights(config: Config) -> list[list[Weight]]:
    """The weights of the model proper, layer by layer."""
    table = (config.vocab_size, config.hidden_size)
    embedding = Source("token_embd.weight", table, ROWS)
    layers = [[Weight("model.embed_tokens.weight", Role.PARAMETER, (embedding,))]]
    for block, indexer_type in enumerate(config.indexer_types):
        indexer = _indexer(config) if indexer_type == "full" else []
        weights = _attention(config) + indexer + _feed_forward(config, block)
        layers.append(_prefixed(weights, f"model.layers.{block}", block))
    norm = _parameter("model.norm.weight", "output_norm.weight", config.hidden_size)
    return [*layers, [norm, _matrix("lm_head", Source("output.weight", table, ROWS))]]


def mtp_weights(config: Config) -> list[Weight]:
    """The weights of the draft model. vLLM lends it the model's embedding and output head."""
    block, hidden = config.num_hidden_layers, config.hidden_size
    layer = _attention(config) + _indexer(config) + _feed_forward(config, block)
    own = [
        _parameter("enorm.weight", "nextn.enorm.weight", hidden),
        _parameter("hnorm.weight", "nextn.hnorm.weight", hidden),
        _parameter("eh_proj.weight", "nextn.eh_proj.weight", hidden, 2 * hidden),
        _parameter("shared_head.norm.weight", "nextn.shared_head_norm.weight", hidden),
    ]
    module = f"model.layers.{block}"
    return _prefixed(layer, f"{module}.mtp_block", block) + _prefixed(own, module, block)


def harmless_extras(config: Config) -> set[str]:
    """Copies that converters write: an indexer on every layer, and tables for the draft model."""
    blocks = config.num_hidden_layers
    indexer = [source.name for weight in _indexer(config) for source in weight.sources]
    tables = {f"blk.{blocks}.nextn.{name}.weight" for name in ("embed_tokens", "shared_head_head")}
    return tables | {f"blk.{block}.{name}" for block in range(blocks) for name in indexer}


def expected_metadata(config: Config) -> dict[str, tuple[str, Any]]:
    """Metadata key → (what config.json calls it, its value there)."""
    names = {
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "vocab_size": "vocab_size",
        "leading_dense_block_count": "first_k_dense_replace",
        "attention.head_count": "num_attention_heads",
        "attention.layer_norm_rms_epsilon": "rms_norm_eps",
        "attention.q_lora_rank": "q_lora_rank",
        "attention.kv_lora_rank": "kv_lora_rank",
        "attention.key_length_mla": "qk_head_dim",
        "attention.value_length_mla": "v_head_dim",
        "attention.indexer.head_count": "index_n_heads",
        "attention.indexer.key_length": "index_head_dim",
        "attention.indexer.top_k": "index_topk",
        "rope.dimension_count": "qk_rope_head_dim",
        "expert_count": "n_routed_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_shared_count": "n_shared_experts",
        "expert_group_count": "n_group",
        "expert_feed_forward_length": "moe_intermediate_size",
        "expert_weights_scale": "routed_scaling_factor",
        "expert_weights_norm": "norm_topk_prob",
    }
    indexers = [kind == "full" for kind in config.indexer_types]
    return {key: (name, getattr(config, name)) for key, name in names.items()} | {
        "rope.freq_base": ("rope_theta", config.rope_parameters["rope_theta"]),
        "expert_gating_func": ("scoring_func", SIGMOID_GATING),
        "attention.indexer.types": ("indexer_types", indexers),
    }


def _agree(stored: Any, configured: Any) -> bool:
    if isinstance(configured, list):  # the GGUF's list may go on to the MTP layer
        return isinstance(stored, list) and stored[: len(configured)] == configured
    return isinstance(stored, int | float) and math.isclose(stored, configured, rel_tol=1e-6)


def refuse_relatives(metadata: dict[str, Any]) -> None:
    """Needs no configuration, which transformers may be unable to read."""
    name = re.sub(r"[-_.]", "", str(metadata.get("general.architecture")).lower())
    if name in SUPPORT["relatives"]:
        raise ModelError(f"This GGUF is {SUPPORT['relatives'][name]}.")


def _supported_model(config: Config, metadata: dict[str, Any]) -> dict[str, Any]:
    refuse_relatives(metadata)
    found = (metadata.get("general.architecture"), config.model_type)
    models = {(each["gguf_architecture"], each["model_type"]): each for each in SUPPORT["models"]}
    if found not in models:
        served = (f"{pair[0]!r} with {pair[1]!r} ({each['name']})" for pair, each in models.items())
        raise ModelError(
            f"The GGUF's architecture is {found[0]!r} and config.json's model_type is "
            f"{found[1]!r}. This loader serves only {', '.join(served)}. "
            "Serve other models from their safetensors."
        )
    return models[found]


def check_config(config: Config, metadata: dict[str, Any]) -> None:
    """Refuse an architecture that is not served, and a config.json from another model."""
    model = _supported_model(config, metadata)
    prefix = model["gguf_architecture"]
    problems = [
        f"{name} is {getattr(config, name)!r} in config.json; {model['name']} has {value!r}"
        for name, value in model["implemented"].items()
        if getattr(config, name, value) != value
    ]
    problems += [
        f"{name} is {value} in config.json, but {key} is {stored} in the GGUF"
        for key, (name, value) in expected_metadata(config).items()
        if not _agree(stored := metadata.get(f"{prefix}.{key}", value), value)
    ]
    layers = config.num_hidden_layers
    if (blocks := metadata.get(f"{prefix}.block_count")) not in (layers, layers + 1):
        problems.append(f"num_hidden_layers is {layers} in config.json; the GGUF has {blocks}")
    refuse(
        "config.json does not describe this GGUF",
        problems,
        "Use the config.json of the model that the GGUF was converted from.",
    )
