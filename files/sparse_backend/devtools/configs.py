"""GLM-5's configuration, and smaller ones of its architecture."""

from typing import Any

from transformers import GlmMoeDsaConfig

# What the config.json of an FP8 checkpoint says about its weights.
FP8_QUANTIZATION = {
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}


def glm_5(**changes: Any) -> GlmMoeDsaConfig:
    """transformers' defaults are GLM-5's dimensions."""
    settings = {
        "architectures": ["GlmMoeDsaForCausalLM"],
        "dtype": "bfloat16",
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "indexer_rope_interleave": True,
        "num_nextn_predict_layers": 1,
    } | changes
    if "num_attention_heads" in changes:
        settings["num_key_value_heads"] = changes["num_attention_heads"]
    return GlmMoeDsaConfig(**settings)


def one_rank(layers: int, **changes: Any) -> GlmMoeDsaConfig:
    """A model with the shapes that one of eight tensor-parallel ranks holds of GLM-5."""
    shapes = {
        "num_hidden_layers": layers,
        "first_k_dense_replace": 1,
        "num_attention_heads": 8,
        "intermediate_size": 1536,
        "moe_intermediate_size": 256,
        "vocab_size": 19360,
    }
    return glm_5(**shapes | changes)


def tiny(**changes: Any) -> GlmMoeDsaConfig:
    """Splits two ways in whole K-quant blocks. The vocabulary is one that vLLM must pad."""
    shapes = {
        "num_hidden_layers": 2,
        "first_k_dense_replace": 1,
        "hidden_size": 256,
        "q_lora_rank": 256,
        "num_attention_heads": 2,
        "intermediate_size": 512,
        "moe_intermediate_size": 512,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "vocab_size": 300,
        "index_topk": 128,
        "max_position_embeddings": 1024,
    }
    return glm_5(**shapes | changes)
