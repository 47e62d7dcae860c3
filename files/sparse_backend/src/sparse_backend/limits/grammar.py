"""Try each new grammar, schema or regular expression before the server or the engine does.

Its size says little: with `((.{1,100}){1,100}){1,100}`, one token can hold the engine for
many seconds.
"""

import asyncio
import hashlib
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar
from vllm.v1.structured_output.request import get_structured_output_key

from sparse_backend.limits import trial
from sparse_backend.limits.mask_budget import RESERVE_SECONDS, SECONDS_PER_MASK, MaskBudget
from sparse_backend.limits.refusal import refusal

PARSE_SECONDS = 2.0  # vLLM parses where every client waits
TRIAL_TOKENS = 32
TRIALS_AT_ONCE = 4
REMEMBERED = 4096
FIELD = "structured output"
REMEDY = "Simplify the schema, pattern or grammar, or make fewer tools strict."

_threads = ThreadPoolExecutor(TRIALS_AT_ONCE, "grammar-trial")
_passed: LRUCache[bytes, bool] = LRUCache(REMEMBERED)


async def check_parsing(body: dict[str, Any]) -> None:
    """vLLM parses some of these while it reads the request. It reports the invalid ones itself."""
    for field, constraint in _constraints(body):
        try:
            await _try_once(constraint, partial(_parse, constraint))
        except trial.OverBudgetError as error:
            problem = f"cannot be parsed within the limit of {PARSE_SECONDS} s: {error}"
            raise refusal(field, problem, REMEDY) from None


class Grammars:
    """Compiles as the engine will, tools' grammars too, and generates a few tokens at random."""

    def __init__(self, vllm_config: Any) -> None:
        self._config = vllm_config
        self._manager = asyncio.ensure_future(asyncio.to_thread(self._new_manager))

    async def check(self, params: SamplingParams) -> None:
        assert params.structured_outputs
        key = get_structured_output_key(params.structured_outputs)
        manager = await asyncio.shield(self._manager)
        try:
            await _try_once(key, partial(self._generate, manager, params))
        except trial.TrialError as error:
            raise refusal(FIELD, f"cannot be used: {str(error).strip()}", REMEDY) from None

    def _new_manager(self) -> Any:
        manager = StructuredOutputManager(self._config)
        manager._get_backend("xgrammar")  # it reads the vocabulary: here once, not in each child
        return manager

    def _generate(self, manager: Any, params: SamplingParams) -> None:
        model = self._config.model_config
        trial.allow_processor_seconds(PARSE_SECONDS)
        params._validate_structured_outputs(
            model, self._config.structured_outputs_config, manager.tokenizer
        )
        trial.allow_processor_seconds(0)
        assert params.structured_outputs
        backend = manager._get_backend(params.structured_outputs._backend)
        grammar = backend.compile_grammar(*get_structured_output_key(params.structured_outputs))
        _walk(grammar, model.get_vocab_size())


def _walk(grammar: Any, vocabulary: int) -> None:
    from xgrammar import allocate_token_bitmask

    mask, budget = allocate_token_bitmask(1, vocabulary), MaskBudget()
    random = np.random.default_rng(0)
    for _ in range(TRIAL_TOKENS):
        budget.earn()
        trial.allow_processor_seconds(2 * RESERVE_SECONDS)
        with budget.charging():
            grammar.fill_bitmask(mask, 0)
            bits = np.unpackbits(mask.numpy().view(np.uint8), count=vocabulary, bitorder="little")
            if not bits.any():
                raise ValueError("it reaches a point where it allows no token")
            accepted = grammar.accept_tokens("trial", [int(random.choice(np.flatnonzero(bits)))])
        if budget.spent:
            raise ValueError(f"it takes longer than the limit of {SECONDS_PER_MASK} s a token")
        if not accepted or grammar.is_terminated():
            return


async def _try_once(key: object, work: Callable[[], None]) -> None:
    digest = hashlib.sha256(ascii(key).encode()).digest()
    if not _passed.get(digest):
        await asyncio.get_running_loop().run_in_executor(_threads, trial.run, work)
        _passed[digest] = True


def _parse(constraint: dict[str, Any]) -> None:
    trial.allow_processor_seconds(PARSE_SECONDS)
    for kind in ("json", "regex", "choice", "grammar", "structural_tag"):
        try:
            only: dict[str, Any] = {kind: constraint.get(kind)}
            outputs = StructuredOutputsParams(**only)
            validate_xgrammar_grammar(SamplingParams(structured_outputs=outputs))
        except Exception as error:
            if "bad_alloc" in f"{error} {error.__cause__}":
                raise MemoryError from error


def _constraints(body: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each route's way to ask for structured output, in the form of `structured_outputs`."""
    if isinstance(outputs := body.get("structured_outputs"), dict):
        yield "structured_outputs", outputs
    with suppress(KeyError, TypeError):
        if body["response_format"]["type"] == "structural_tag":
            yield "response_format", {"structural_tag": json.dumps(body["response_format"])}
    for field, part in (
        ("response_format", "json_schema"),
        ("text", "format"),
        ("output_config", "format"),
    ):
        with suppress(KeyError, TypeError):
            yield field, {"json": body[field][part]["schema"]}
