"""Check each body before vLLM reads it, and answer a refusal in the shape of the route's API."""

import asyncio
import ctypes

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from vllm.entrypoints.anthropic.api_router import translate_error_response
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.exceptions import VLLMValidationError

from sparse_backend.limits import admission, body, grammar

ANTHROPIC_ROUTES = ("/v1/messages", "/v1/messages/count_tokens")
OPENAI_ROUTES = ("/v1/completions", "/v1/chat/completions", "/v1/responses")
ROUTES = (*ANTHROPIC_ROUTES, *OPENAI_ROUTES, "/tokenize", "/detokenize")
LARGE_BODY_BYTES = 512 << 10


class RequestLimits:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope.get("method") != "POST" or route not in ROUTES:
            return await self._app(scope, receive, send)
        try:
            unread = [await _checked_body(Request(scope, receive))]
        except ClientDisconnect:
            return None
        except VLLMValidationError as error:
            return await _answer(error, route)(scope, receive, send)
        is_large = len(unread[0]) > LARGE_BODY_BYTES

        async def receive_again() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        held = admission.Admission(send)
        previous = admission.current.set(held)
        try:
            await self._app(scope, receive_again, held.send)
        except Exception:
            if not held.refusal:  # some streams let it through
                raise
        finally:
            admission.current.reset(previous)
            if is_large:  # or each of the tokenizer's threads keeps the most that it ever took
                asyncio.get_running_loop().run_in_executor(None, ctypes.CDLL(None).malloc_trim, 0)
        if held.refusal:
            await _answer(held.refusal, route)(scope, receive, send)
        return None


async def _checked_body(request: Request) -> bytes:
    config = request.app.state.vllm_config
    raw = await request.body()
    fields = body.parse(raw, config.model_config.max_model_len)
    body.check(fields, config.scheduler_config.max_num_seqs)
    await grammar.check_parsing(fields)
    return raw


def _answer(error: Exception, route: str) -> Response:
    response = create_error_response(error)
    # The message may quote half of a surrogate pair.
    response.error.message = response.error.message.encode(errors="replace").decode()
    if route in ANTHROPIC_ROUTES:
        return translate_error_response(response)
    return JSONResponse(response.model_dump(), response.error.code)
