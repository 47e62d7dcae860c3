"""From vLLM's configuration to the sizes and types that decide which kernels are compiled."""

from typing import cast

import torch
from vllm.config import VllmConfig

from sparse_backend.kernels.cache import Layout
from sparse_backend.kernels.variants import ModelShape

_FP8_LAYOUTS = {"fp8": Layout.FP8, "fp8_e4m3": Layout.FP8, "fp8_ds_mla": Layout.FP8_DS_MLA}


def model_shape(vllm_config: VllmConfig) -> ModelShape:
    model = vllm_config.model_config.hf_text_config
    return ModelShape(
        heads=model.num_attention_heads // vllm_config.parallel_config.tensor_parallel_size,
        layout=_FP8_LAYOUTS.get(vllm_config.cache_config.cache_dtype, Layout.PLAIN),
        dtype=cast(torch.dtype, vllm_config.model_config.dtype),
        top_k=model.index_topk,
        key_dim=model.qk_nope_head_dim + model.qk_rope_head_dim,
        value_dim=model.v_head_dim,
        indexer_heads=model.index_n_heads,
        indexer_dim=model.index_head_dim,
        hidden=model.hidden_size,
    )
