"""Hold back the start of a stream until the engine has taken its request.

vLLM sends a stream's 200 first, and checks the sampling parameters after that.
"""

import asyncio
from contextvars import ContextVar

from starlette.types import Message, Send


class Admission:
    def __init__(self, send: Send) -> None:
        self.refusal: Exception | None = None
        self.logprobs = 0  # over all the request's prompts
        self._send = send
        self._held: list[Message] = []
        self._release: asyncio.Task[None] | None = None

    def refuse(self, error: Exception) -> None:
        """After one of its prompts was accepted, vLLM reports the error in its own way."""
        if not self._release:
            self.refusal = self.refusal or error

    def accept(self) -> None:
        """Never waits: vLLM cannot abort a request that is cancelled before it has its handle."""
        if not (self.refusal or self._release):
            self._release = asyncio.create_task(self._send_held())

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.accept()  # the answer is complete, and did not need the engine
        if self._release:
            await self._release
            await self._send(message)
        else:
            self._held.append(message)

    async def _send_held(self) -> None:
        for message in self._held:
            await self._send(message)


current: ContextVar[Admission | None] = ContextVar("admission", default=None)
