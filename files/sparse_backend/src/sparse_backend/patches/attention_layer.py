"""Where vLLM's model for GLM-5 has no extension point for attention."""

from collections.abc import Callable
from typing import Any

from vllm.config import VllmConfig, get_current_vllm_config
from vllm.platforms import current_platform

from sparse_backend.attention import is_chosen


def our_layer_when_chosen(stock_layer: type, prepare: Callable[[bool], None]) -> Callable[..., Any]:
    """The decoder layer names its attention class outright, and that class calls DeepGEMM."""

    def build_layer(vllm_config: VllmConfig, *args: Any, **kwargs: Any) -> Any:
        if not is_chosen(vllm_config):
            return stock_layer(vllm_config, *args, **kwargs)
        from sparse_backend.attention.layer import TritonSparseAttention

        prepare(current_platform.is_cuda())
        return TritonSparseAttention(vllm_config, *args, **kwargs)

    return build_layer


def unless_ours_is_chosen(operator: type) -> Callable[..., Any]:
    """The indexer builds this operator, which we never call, and which needs DeepGEMM to exist."""
    return lambda *args: None if is_chosen(get_current_vllm_config()) else operator(*args)


def never(_predicate: Any) -> Callable[..., bool]:
    """Makes every GPU run the code that was tested, where vLLM would choose by architecture."""
    return lambda *args, **kwargs: False


def our_queries_where_they_fit(stock_kernel: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM's starts 96 programs for each token, which takes a seventh of a prefill."""
    from sparse_backend.kernels.queries import prepare_queries, prepare_queries_reference

    def fused_q(*arguments: Any, **options: bool) -> Any:
        if options["quantize_mqa"] or not options["index_rope_interleave"]:
            return stock_kernel(*arguments, **options)
        positions, q, table, index_q, index_table, _, _, weights, scale, head_scale = arguments
        prepare = prepare_queries_reference if q.is_cpu else prepare_queries
        return prepare(positions, q, table, index_q, index_table, weights, scale * head_scale)

    return fused_q
