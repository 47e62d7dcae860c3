"""How llama.cpp's converter names and arranges GLM-5's tensors, and the metadata it writes.

This follows transformers' model and the gguf package's name table, and takes nothing from the
loader, so that each checks the other.
"""

import copy
from collections.abc import Callable
from typing import Any

import gguf
import torch
from transformers import GlmMoeDsaConfig, GlmMoeDsaForCausalLM

Shape = tuple[int, ...]


def gguf_names(parameter: str) -> list[str]:
    """The GGUF tensors that hold one of transformers' parameters."""
    block = f"blk.{parameter.split('.')[2]}" if ".layers." in parameter else ""
    special = {
        "kv_b_proj.weight": ["attn_k_b.weight", "attn_v_b.weight"],
        "experts.gate_up_proj": ["ffn_gate_exps.weight", "ffn_up_exps.weight"],
        "experts.down_proj": ["ffn_down_exps.weight"],
        "e_score_correction_bias": ["exp_probs_b.bias"],
    }
    for ending, names in special.items():
        if parameter.endswith(ending):
            return [f"{block}.{name}" for name in names]
    name = _NAMES.get_name(parameter, try_suffixes=(".weight", ".bias"))
    assert name, parameter
    return [name]


_NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GLM_DSA, 80)


def with_mtp_layer(config: GlmMoeDsaConfig) -> GlmMoeDsaConfig:
    """The MTP layer is an ordinary one with experts and an indexer, and four tensors more."""
    longer = copy.deepcopy(config)
    longer.num_hidden_layers += 1
    longer.indexer_types = [*config.indexer_types, "full"]
    longer.layer_types = [*config.layer_types, config.layer_types[-1]]
    longer.mlp_layer_types = [*config.mlp_layer_types, "sparse"]
    return longer


def tensor_shapes(config: GlmMoeDsaConfig, mtp: bool) -> dict[str, Shape]:
    """Every tensor of the GGUF. As in public files, every layer has an indexer's."""
    stored = with_mtp_layer(config) if mtp else copy.deepcopy(config)
    stored.indexer_types = ["full"] * stored.num_hidden_layers
    last = config.num_hidden_layers
    with torch.device("meta"):
        parameters = GlmMoeDsaForCausalLM(stored).state_dict()
    shapes: dict[str, Shape] = {}
    for name, parameter in parameters.items():
        parts: Any = [parameter]
        if name.endswith("kv_b_proj.weight"):
            by_head = parameter.unflatten(0, (config.num_attention_heads, -1))
            keys, values = by_head.split([config.qk_nope_head_dim, config.v_head_dim], 1)
            parts = [keys.mT, values]
        elif name.endswith("gate_up_proj"):
            parts = parameter.chunk(2, 1)
        shapes |= {n: tuple(part.shape) for n, part in zip(gguf_names(name), parts, strict=True)}
    if mtp:
        hidden = config.hidden_size
        shapes[f"blk.{last}.nextn.eh_proj.weight"] = (hidden, 2 * hidden)
        for norm in ("enorm", "hnorm", "shared_head_norm"):
            shapes[f"blk.{last}.nextn.{norm}.weight"] = (hidden,)
    return shapes


def assemble(parameter: str, values_of: Callable[[str], torch.Tensor]) -> torch.Tensor:
    """One of transformers' parameters from the GGUF's values."""
    parts = [values_of(name) for name in gguf_names(parameter)]
    if parameter.endswith("kv_b_proj.weight"):
        return torch.cat([parts[0].mT, parts[1]], 1).flatten(0, 1)
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def write_metadata(writer: gguf.GGUFWriter, config: GlmMoeDsaConfig, mtp: bool) -> None:
    integers = {
        "block_count": config.num_hidden_layers + mtp,
        "nextn_predict_layers": int(mtp),
        "context_length": config.max_position_embeddings,
        "vocab_size": config.vocab_size,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "leading_dense_block_count": config.first_k_dense_replace,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": 1,
        "attention.q_lora_rank": config.q_lora_rank,
        "attention.kv_lora_rank": config.kv_lora_rank,
        "attention.key_length": config.kv_lora_rank + config.qk_rope_head_dim,
        "attention.value_length": config.kv_lora_rank,
        "attention.key_length_mla": config.qk_head_dim,
        "attention.value_length_mla": config.v_head_dim,
        "attention.indexer.head_count": config.index_n_heads,
        "attention.indexer.key_length": config.index_head_dim,
        "attention.indexer.top_k": config.index_topk,
        "rope.dimension_count": config.qk_rope_head_dim,
        "expert_count": config.n_routed_experts,
        "expert_used_count": config.num_experts_per_tok,
        "expert_shared_count": config.n_shared_experts,
        "expert_group_count": config.n_group,
        "expert_group_used_count": config.topk_group,
        "expert_feed_forward_length": config.moe_intermediate_size,
    }
    for key, value in integers.items():
        writer.add_uint32(f"{writer.arch}.{key}", value)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
    writer.add_expert_weights_scale(config.routed_scaling_factor)
    writer.add_expert_weights_norm(config.norm_topk_prob)
    writer.add_tokenizer_model("none")
