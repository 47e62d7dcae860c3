"""Where vLLM's model for GLM-5 has no extension point for attention."""

from collections.abc import Callable
from typing import Any

from vllm.config import VllmConfig, get_current_vllm_config
from vllm.platforms import current_platform

from sparse_backend.attention import is_chosen
from sparse_backend.patches.checked import patch, require
from sparse_backend.patches.sampler_warm_up import extend_sampler_warm_up

_MODEL = "vllm.models.deepseek_v32"


def install_layer_hooks() -> None:
    # The decoder layer names its attention class outright, and that class calls DeepGEMM.
    patch(
        f"{_MODEL}.nvidia.model:DeepseekV32Attention",
        _our_layer_when_chosen,
        "vllm_config config prefix topk_indices_buffer attn_backend index_group_builder",
        why="put its own indexer and attention into each layer",
    )


def _our_layer_when_chosen(stock_layer: type) -> Callable[..., Any]:
    def build_layer(vllm_config: VllmConfig, *args: Any, **kwargs: Any) -> Any:
        if not is_chosen(vllm_config):
            return stock_layer(vllm_config, *args, **kwargs)
        from sparse_backend.attention.layer import TritonSparseAttention

        drop_deep_gemm()
        pin_portable_kernels()
        replace_query_kernel()
        if current_platform.is_cuda():
            extend_sampler_warm_up()
        return TritonSparseAttention(vllm_config, *args, **kwargs)

    return build_layer


def drop_deep_gemm() -> None:
    require(
        f"{_MODEL}.attention:DeepseekV32Attention._sparse_indexer_and_attn",
        "self positions q_c q_nope q_pe index_q_fp8 index_k index_weights_out kv_c k_pe "
        "ql_nope mqa_q output layer_name",
        why="run its own indexer and attention",
    )

    # The indexer builds this operator, which our layer never calls, and which refuses to
    # exist without DeepGEMM.
    def unless_chosen(operator: type) -> Callable[..., Any]:
        return lambda *args: None if is_chosen(get_current_vllm_config()) else operator(*args)

    patch(f"{_MODEL}.attention:SparseAttnIndexer", unless_chosen, why="serve without DeepGEMM")


def pin_portable_kernels() -> None:
    """Make every GPU run the code that was tested, where vLLM would choose by architecture."""
    patch(
        f"{_MODEL}.common.kernels:mqa_logits_use_mx_scales",
        lambda _: lambda: False,
        "",
        why="keep float32 scales in the indexer's cache on sm_100",
    )
    if current_platform.is_cuda():  # elsewhere vLLM never imports this module, nor CUTLASS
        patch(
            f"{_MODEL}.nvidia.ops.fused_q_cutedsl:is_fused_q_cutedsl_supported",
            lambda _: lambda *args, **kwargs: False,
            why="prepare queries with vLLM's Triton kernel on Blackwell too",
        )


def replace_query_kernel() -> None:
    require(
        f"{_MODEL}.attention:DeepseekV32Attention._should_prepare_mqa_query",
        "self attn_metadata cudagraph_runtime_mode",
        why="project queries into the latent space itself",
    )

    # vLLM's starts 96 programs for each token, which takes a seventh of a prefill.
    patch(
        f"{_MODEL}.attention:fused_q",
        _our_queries_where_they_fit,
        "positions q_pe q_pe_cos_sin_cache index_q index_q_cos_sin_cache ql_nope q_scale "
        "index_weights index_weights_softmax_scale index_weights_head_scale has_indexer "
        "index_rope_interleave quantize_mqa",
        why="prepare each token's queries in one program",
    )


def _our_queries_where_they_fit(stock_kernel: Callable[..., Any]) -> Callable[..., Any]:
    from sparse_backend.kernels.queries import prepare_queries, prepare_queries_reference

    def fused_q(*arguments: Any, **options: bool) -> Any:
        if options["quantize_mqa"] or not options["index_rope_interleave"]:
            return stock_kernel(*arguments, **options)
        positions, q, table, index_q, index_table, _, _, weights, scale, head_scale = arguments
        prepare = prepare_queries_reference if q.is_cpu else prepare_queries
        return prepare(positions, q, table, index_q, index_table, weights, scale * head_scale)

    return fused_q
