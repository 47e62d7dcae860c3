"""Limits on what the engine is sent. vLLM's worker meets these with an exception, and exits."""

from typing import Any

import msgspec
import numpy as np
from vllm.sampling_params import SamplingParams
from vllm.v1.worker.gpu.sample import logit_bias as sampler

from sparse_backend.limits.refusal import at_most, refusal

MAX_SEED = int(np.iinfo(np.int64).max)
MIN_TOP_P = 1e-30  # the sampler has float32
MIN_PENALTY, MAX_PENALTY = 0.001, 1000  # so that no logit becomes infinite
MAX_REPETITION_WINDOW = 4096  # the scheduler searches it in Python after every token
MAX_LOGPROBS = 1 << 18


def check(params: SamplingParams, vocabulary: int) -> None:
    """`params` are final: they have the model's stop tokens, and the bad words as tokens."""
    _check_table_sizes(params)
    _check_numbers(params)
    _check_a_token_is_left(params)
    if any(token >= vocabulary for word in params.bad_words_token_ids or () for token in word):
        raise refusal("bad_words", f"has a token beyond the model's {vocabulary}", "Remove it.")
    for name in ("kv_transfer_params", "ec_transfer_params"):
        if not isinstance((params.extra_args or {}).get(name, {}), dict):
            raise refusal("vllm_xargs", f"has a {name} that is not an object", "Remove it.")
    for field in params.__struct_fields__:
        check_sendable(field, getattr(params, field))


def check_sendable(field: str, value: Any) -> None:
    try:
        msgspec.msgpack.encode(value, enc_hook=repr)  # vLLM has hooks for the other types
    except OverflowError:
        raise refusal(field, "has an integer over the limit of 64 bits", "Lower it.") from None
    except UnicodeError:
        raise refusal(field, "has half of a surrogate pair", "Send valid Unicode.") from None


def logprobs_asked_for(params: SamplingParams, prompt_tokens: int) -> int:
    """Counts only the tokens of the answer that are sure to come."""
    total = 0
    if params.prompt_logprobs is not None:
        total += prompt_tokens * (1 + max(0, params.prompt_logprobs))
    if params.num_logprobs is not None:
        answer_tokens = (params.max_tokens or 0) if params.ignore_eos else params.min_tokens
        total += answer_tokens * (1 + max(0, params.num_logprobs))
    return total * params.n


def check_logprobs(total: int) -> None:
    remedy = "Ask for fewer with logprobs, top_logprobs or prompt_logprobs, or for fewer tokens."
    at_most(MAX_LOGPROBS, total, "entries over all tokens", "logprobs", remedy)


def _check_table_sizes(params: SamplingParams) -> None:
    for field, limit in (
        ("logit_bias", sampler.MAX_NUM_LOGIT_BIAS_TOKENS),
        ("allowed_token_ids", sampler.MAX_NUM_ALLOWED_TOKEN_IDS),
    ):
        at_most(limit, len(getattr(params, field) or ()), "entries", field, "Send fewer.")
    if params.min_tokens:
        at_most(
            sampler.MAX_NUM_STOP_TOKEN_IDS,
            len(params.all_stop_token_ids),
            "entries with the model's own",
            "stop_token_ids",
            "Send fewer, or leave out min_tokens.",
        )


def _check_numbers(params: SamplingParams) -> None:
    highest_seed = MAX_SEED - (params.n - 1)  # each of n sequences takes the next seed
    if params.seed is not None and params.seed > highest_seed:
        problem = f"is over the limit of {highest_seed} for n = {params.n}"
        raise refusal("seed", problem, "Lower it.")
    if params.top_p < MIN_TOP_P:
        raise refusal("top_p", f"is under the limit of {MIN_TOP_P}", "Raise it.")
    if not MIN_PENALTY <= params.repetition_penalty <= MAX_PENALTY:
        problem = f"is outside the limits of {MIN_PENALTY} and {MAX_PENALTY}"
        raise refusal("repetition_penalty", problem, "Use a value near 1.")
    if detection := params.repetition_detection:
        window = detection.max_pattern_size * detection.min_count
        remedy = "Lower max_pattern_size or min_count."
        at_most(MAX_REPETITION_WINDOW, window, "tokens to search", "repetition_detection", remedy)


def _check_a_token_is_left(params: SamplingParams) -> None:
    """With every token masked, the probabilities are NaN."""
    if not params.allowed_token_ids:
        return
    if params.structured_outputs:
        problem = "cannot be combined with structured output, which may allow none of them"
        raise refusal("allowed_token_ids", problem, "Send only one of the two.")
    banned = {word[-1] for word in params.bad_words_token_ids or ()}
    if params.min_tokens:
        banned |= params.all_stop_token_ids
    if banned.issuperset(params.allowed_token_ids):
        problem = "has only tokens that bad_words or min_tokens forbid"
        raise refusal("allowed_token_ids", problem, "Allow at least one other.")
