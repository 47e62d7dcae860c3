"""Load a running server with mixed lengths and sampling, shared prefixes and cancellations.

    python -m devtools.soak http://127.0.0.1:8000

It fails on a stall, an error, a short answer, or a log-probability that is not a number.
"""

import argparse
import asyncio
import json
import math
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import httpx

_TOKEN_IDS = range(10, 250)  # in every vocabulary
_MOST_NEW_TOKENS = 128
_SAMPLING: dict[str, list[float]] = {
    "temperature": [0, 0.7, 1],
    "top_p": [1, 0.95],
    "top_k": [0, 0, 40],
    "repetition_penalty": [1, 1, 1, 1.1],
    "logprobs": [0, 0, 0, 1, 5, 20],
}


class SoakError(Exception):
    pass


@dataclass
class Soak:
    client: httpx.AsyncClient
    model: str
    longest_prompt: int
    counts: Counter[str] = field(default_factory=Counter)
    last_token_time: float = field(default_factory=time.monotonic)
    longest_silence: float = 0.0

    async def keep_asking(self, rng: random.Random, until: float) -> None:
        prefix = random.Random(rng.randrange(3)).choices(_TOKEN_IDS, k=self.longest_prompt)
        while time.monotonic() < until:
            length = round(self.longest_prompt ** math.sqrt(rng.random()))
            shared = rng.choice([0, rng.randrange(length)])
            prompt = prefix[:shared] + rng.choices(_TOKEN_IDS, k=length - shared)
            patience = rng.expovariate(3) if rng.random() < 0.25 else None
            sampling = {name: rng.choice(values) for name, values in _SAMPLING.items()}
            asking = self.ask(prompt, rng.randint(1, _MOST_NEW_TOKENS), sampling)
            try:
                await asyncio.wait_for(asking, patience)
            except TimeoutError:
                self.counts["cancelled"] += 1

    async def ask(self, prompt: list[int], new_tokens: int, sampling: dict[str, float]) -> None:
        request = {
            "model": self.model, "prompt": prompt, "max_tokens": new_tokens, "ignore_eos": True,
            "stream": True, "return_tokens_as_token_ids": True, **sampling,
        }  # fmt: skip
        received = 0
        async with self.client.stream("POST", "/v1/completions", json=request) as response:
            if response.is_error:
                raise SoakError(f"the server answered {(await response.aread()).decode()}")
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    received += self._count_tokens(json.loads(line.removeprefix("data: ")))
        if received != new_tokens:
            raise SoakError(f"an answer ended after {received} of {new_tokens} tokens")
        self.counts.update({"finished": 1, "prompt tokens": len(prompt), "new tokens": received})

    def _count_tokens(self, event: dict) -> int:
        if "error" in event:
            raise SoakError(f"the server reported {event['error']}")
        logprobs = (event["choices"][0]["logprobs"] or {}).get("token_logprobs", [])
        if not all(value is not None and math.isfinite(value) for value in logprobs):
            raise SoakError(f"a log-probability is not a number: {logprobs}")
        now = time.monotonic()
        self.longest_silence = max(self.longest_silence, now - self.last_token_time)
        self.last_token_time = now
        return len(logprobs)


async def soak(
    client: httpx.AsyncClient, seconds: float, clients: int, longest_prompt: int
) -> Soak:
    model = (await client.get("/v1/models")).raise_for_status().json()["data"][0]
    run = Soak(client, model["id"], min(longest_prompt, model["max_model_len"] - _MOST_NEW_TOKENS))
    until = time.monotonic() + seconds
    await asyncio.gather(*(run.keep_asking(random.Random(n), until) for n in range(clients)))
    return run


async def _main(options: argparse.Namespace) -> None:
    async with httpx.AsyncClient(
        base_url=options.url, timeout=options.stall, limits=httpx.Limits(), trust_env=False
    ) as client:
        try:
            run = await soak(client, options.seconds, options.clients, options.longest_prompt)
        except httpx.ReadTimeout:
            sys.exit(f"Soak failed: a request got nothing for {options.stall} s.")
        except (SoakError, httpx.HTTPError) as error:
            sys.exit(f"Soak failed: {error}")
    print(f"Soak passed: {dict(run.counts)}; longest silence {run.longest_silence:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description="Soak a running vLLM server.")
    parser.add_argument("url")
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--longest-prompt", type=int, default=32768, help="in tokens")
    parser.add_argument("--stall", type=float, default=30, help="seconds without any data")
    asyncio.run(_main(parser.parse_args()))


if __name__ == "__main__":
    main()
