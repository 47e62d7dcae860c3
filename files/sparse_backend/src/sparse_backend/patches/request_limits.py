"""Put the checks of `sparse_backend.limits` on a request's way through the API server.

vLLM's endpoint plugins and `--middleware` are off unless asked for, and see only the raw request.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from vllm.exceptions import VLLMClientError, VLLMValidationError
from vllm.renderers.params import resolve_max_tokenize_tokens

from sparse_backend.limits import admission, sampling, text
from sparse_backend.limits.grammar import Grammars
from sparse_backend.limits.middleware import ROUTES, RequestLimits
from sparse_backend.limits.validation import stop_at_first_error

Coroutine = Callable[..., Awaitable[Any]]


def with_body_limits(add_middleware: Callable[..., None]) -> Callable[..., None]:
    def add(args: Any, app: Any, supported_tasks: Any) -> None:
        app.add_middleware(RequestLimits)  # the innermost: after vLLM's check of the key
        for route in app.routes:
            if route.path in ROUTES:
                stop_at_first_error(route.dependant.body_params[0]._type_adapter)
        add_middleware(args, app, supported_tasks)

    return add


def with_text_limits(tokenize: Coroutine) -> Coroutine:
    async def checked(self: Any, prompts: Any, params: Any) -> Any:
        async def count(piece: str) -> int:
            tokens = await asyncio.get_running_loop().run_in_executor(
                self._executor, self.get_tokenizer().encode, piece
            )
            return len(tokens)

        context, limit = self.model_config.max_model_len, params.max_input_tokens
        if params.truncate_prompt_tokens is not None:
            limit = resolve_max_tokenize_tokens(None, context)  # what /tokenize would take
        texts = [p["prompt"] for p in prompts if "prompt" in p and "prompt_token_ids" not in p]
        await text.check(texts, limit or text.MAX_TOKENS, context, count)
        return await tokenize(self, prompts, params)

    return checked


def with_sampling_limits(process_inputs: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, *arguments: Any, **options: Any) -> Any:
        request = process_inputs(self, *arguments, **options)
        for field in ("request_id", "session_id", "cache_salt"):
            sampling.check_sendable(field, getattr(request, field))
        if params := request.sampling_params:
            sampling.check(params, self.model_config.get_vocab_size())
            if held := admission.current.get():
                prompt_tokens = len(request.prompt_token_ids or ())
                held.logprobs += sampling.logprobs_asked_for(params, prompt_tokens)
                sampling.check_logprobs(held.logprobs)
        return request

    return checked


@cache
def _grammars(engine: Any) -> Grammars:
    return Grammars(engine.vllm_config)


def with_admission(add_request: Coroutine) -> Coroutine:
    async def admit(self: Any, request_id: str, prompt: Any, params: Any, **options: Any) -> Any:
        sampling.check_sendable("chat_template_kwargs", options.get("reasoning_parser_kwargs"))
        if getattr(params, "structured_outputs", None):
            await _grammars(self).check(params)
        try:
            return await add_request(self, request_id, prompt, params, **options)
        except (ValueError, TypeError, OverflowError) as error:  # a 400 anywhere else in vLLM
            raise VLLMValidationError(str(error)) from error

    async def reported(self: Any, *arguments: Any, **options: Any) -> Any:
        if not (held := admission.current.get()):
            return await add_request(self, *arguments, **options)
        try:
            queue = await admit(self, *arguments, **options)
        except VLLMClientError as error:
            held.refuse(error)
            raise
        held.accept()
        return queue

    return reported
