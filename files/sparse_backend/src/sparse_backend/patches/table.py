"""Every change to vLLM, and every private part of it that the plugin relies on."""

from collections.abc import Callable
from enum import Enum, auto
from importlib import import_module
from typing import Any, NamedTuple

from sparse_backend.patches import (
    attention_layer,
    cpu_gaps,
    fused_layers,
    named_toolkit,
    other_ggufs,
    peer_all_reduce,
    sampler_warm_up,
    slow_grammars,
)
from sparse_backend.patches.checked import patch, require


class When(Enum):
    ALWAYS = auto()
    API_SERVER = auto()
    OUR_ATTENTION = auto()  # once a layer is built with our backend chosen
    OUR_ATTENTION_ON_A_GPU = auto()
    CPU_WORKER = auto()


class Patch(NamedTuple):
    when: When
    target: str
    parameters: str | None  # the target's, which must not have changed
    why: str  # completes "sparse-backend needs it to ..."
    replace: Callable[[Any], Any] | None = None  # without it, the target is only checked

    def apply(self) -> None:
        if self.replace:
            patch(self.target, self.replace, self.parameters, why=self.why)
        else:
            require(self.target, self.parameters, why=self.why)


def apply(when: When) -> None:
    for entry in PATCHES:
        if entry.when is when:
            entry.apply()


def _prepare_for_our_attention(on_a_gpu: bool) -> None:
    apply(When.OUR_ATTENTION)
    if on_a_gpu:
        apply(When.OUR_ATTENTION_ON_A_GPU)


def _request_limit(name: str) -> Callable[[Any], Any]:
    """Imported on use, since the engine and its workers need not import the web server."""
    return lambda stock: getattr(import_module(f"{__package__}.request_limits"), name)(stock)


_GLM = "vllm.models.deepseek_v32"
_ALL_REDUCE = "vllm.distributed.device_communicators.custom_all_reduce"
_GRAMMAR = "vllm.v1.structured_output.backend_xgrammar:XgrammarGrammar"

PATCHES = [
    Patch(
        When.ALWAYS,
        f"{_GLM}.nvidia.model:DeepseekV32Attention",
        "vllm_config config prefix topk_indices_buffer attn_backend index_group_builder",
        "put its own indexer and attention into each layer",
        lambda stock: attention_layer.our_layer_when_chosen(stock, _prepare_for_our_attention),
    ),
    Patch(
        When.ALWAYS,
        "vllm.model_executor.model_loader.base_loader:BaseModelLoader.create_model",
        "self vllm_config model_config prefix",
        "build a GGUF's model with its own experts and norms",
        fused_layers.with_our_layers_for_a_gguf,
    ),
    Patch(
        When.ALWAYS,
        f"{_GLM}.nvidia.model:DeepseekV2MoE",
        "config parallel_config quant_config reduce_results prefix routed_scale_mode",
        "run the router and all experts of a GGUF as one layer",
    ),
    Patch(
        When.ALWAYS,
        f"{_GLM}.nvidia.model:RMSNorm.forward_cuda",
        "self x residual",
        "overlap a GGUF's norms with the next product",
    ),
    Patch(
        When.ALWAYS,
        "vllm_gguf_plugin.loader:GGUFModelLoader.load_model",
        "self vllm_config model_config prefix",
        "refuse a GGUF that would be split wrongly",
        other_ggufs.on_one_rank_only,
    ),
    Patch(
        When.ALWAYS,
        "humming.utils.cuda:find_all_cuda_paths",
        "",
        "compile with the toolkit that the release names",
        named_toolkit.only_cuda_home,
    ),
    Patch(
        When.ALWAYS,
        f"{_ALL_REDUCE}:CustomAllreduce.__init__",
        None,
        "turn vLLM's own all-reduce on or off, as the link tuner chose",
        peer_all_reduce.as_chosen,
    ),
    Patch(
        When.ALWAYS,
        f"{_ALL_REDUCE}:_can_p2p",
        "rank world_size",
        "keep vLLM's own all-reduce from using peer access",
    ),
    Patch(
        When.ALWAYS,
        f"{_GRAMMAR}.fill_bitmask",
        "self bitmask idx",
        "time a grammar's work for each token",
        slow_grammars.timed_masks,
    ),
    Patch(
        When.ALWAYS,
        f"{_GRAMMAR}.accept_tokens",
        "self request_id tokens",
        "end a request whose grammar slows every other",
        slow_grammars.while_in_time,
    ),
    Patch(
        When.API_SERVER,
        "vllm.entrypoints.launchers.app:init_entrypoints_middleware",
        "args app supported_tasks",
        "refuse a body that would stall the server or fill its memory",
        _request_limit("with_body_limits"),
    ),
    Patch(
        When.API_SERVER,
        "vllm.renderers.base:BaseRenderer.tokenize_prompts_async",
        "self prompts params",
        "refuse a prompt that is too long, before it is tokenized",
        _request_limit("with_text_limits"),
    ),
    Patch(
        When.API_SERVER,
        "vllm.v1.engine.input_processor:InputProcessor.process_inputs",
        "self request_id prompt params supported_tasks arrival_time lora_request "
        "tokenization_kwargs trace_headers priority data_parallel_rank resumable session_id "
        "kv_hints",
        "refuse sampling settings that would stop the engine",
        _request_limit("with_sampling_limits"),
    ),
    Patch(
        When.API_SERVER,
        "vllm.v1.engine.async_llm:AsyncLLM.add_request",
        "self request_id prompt params arrival_time lora_request tokenization_kwargs "
        "trace_headers priority data_parallel_rank session_id prompt_text reasoning_ended "
        "reasoning_parser_kwargs kv_hints",
        "try a grammar first, and refuse a stream before it begins",
        _request_limit("with_admission"),
    ),
    Patch(
        When.API_SERVER,
        "vllm.v1.structured_output:StructuredOutputManager._get_backend",
        "self backend_name",
        "compile a grammar on trial",
    ),
    Patch(
        When.API_SERVER,
        "vllm.sampling_params:SamplingParams._validate_structured_outputs",
        "self model_config structured_outputs_config tokenizer",
        "parse a grammar on trial",
    ),
    Patch(
        When.OUR_ATTENTION,
        f"{_GLM}.attention:DeepseekV32Attention._sparse_indexer_and_attn",
        "self positions q_c q_nope q_pe index_q_fp8 index_k index_weights_out kv_c k_pe "
        "ql_nope mqa_q output layer_name",
        "run its own indexer and attention",
    ),
    Patch(
        When.OUR_ATTENTION,
        f"{_GLM}.attention:DeepseekV32Attention._should_prepare_mqa_query",
        "self attn_metadata cudagraph_runtime_mode",
        "project queries into the latent space itself",
    ),
    Patch(
        When.OUR_ATTENTION,
        f"{_GLM}.attention:SparseAttnIndexer",
        None,
        "serve without DeepGEMM",
        attention_layer.unless_ours_is_chosen,
    ),
    Patch(
        When.OUR_ATTENTION,
        f"{_GLM}.attention:fused_q",
        "positions q_pe q_pe_cos_sin_cache index_q index_q_cos_sin_cache ql_nope q_scale "
        "index_weights index_weights_softmax_scale index_weights_head_scale has_indexer "
        "index_rope_interleave quantize_mqa",
        "prepare each token's queries in one program",
        attention_layer.our_queries_where_they_fit,
    ),
    Patch(
        When.OUR_ATTENTION,
        f"{_GLM}.common.kernels:mqa_logits_use_mx_scales",
        "",
        "keep float32 scales in the indexer's cache on sm_100",
        attention_layer.never,
    ),
    Patch(
        When.OUR_ATTENTION_ON_A_GPU,  # elsewhere vLLM never imports this module, nor CUTLASS
        f"{_GLM}.nvidia.ops.fused_q_cutedsl:is_fused_q_cutedsl_supported",
        None,
        "prepare queries with vLLM's Triton kernel on Blackwell too",
        attention_layer.never,
    ),
    Patch(
        When.OUR_ATTENTION_ON_A_GPU,
        "vllm.v1.worker.gpu.warmup:_warmup_kernels",
        "model_runner worker_execute_model worker_sample_tokens greedy",
        "compile the sampler's kernels before serving",
        sampler_warm_up.with_plainer_sampling,
    ),
    Patch(
        When.OUR_ATTENTION_ON_A_GPU,
        "vllm:SamplingParams.for_sampler_warmup",
        "",
        "choose the sampling of each warm-up pass",
    ),
    Patch(
        When.OUR_ATTENTION_ON_A_GPU,
        "vllm.v1.worker.gpu.sample.logprob:compute_token_logprobs",
        "logits token_ids",
        "compile each number of log-probabilities before serving",
    ),
    Patch(
        When.CPU_WORKER,
        "vllm.v1.sample.ops.topk_topp_sampler:apply_top_k_top_p_cpu",
        "logits k p",
        "sample with top-k and top-p, whose operators only the CPU wheel has",
        cpu_gaps.top_k_top_p_in_pytorch,
    ),
    Patch(
        When.CPU_WORKER,
        "vllm.utils.torch_utils:_StreamPlaceholder",
        "",
        "run GPU code that waits for streams",
        cpu_gaps.stream_that_can_wait,
    ),
]
