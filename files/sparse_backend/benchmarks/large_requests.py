"""What the worst bodies cost: `python -m benchmarks.large_requests`.

A tiny GLM-5 on the CPU gets the tokenizer and the context of a real model. Every route is sent
bodies of the gateway's largest size, then smaller ones that pass the first limits, while a
bystander asks for one token again and again.
"""

import argparse
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
import yaml
from transformers import AutoTokenizer

from devtools import configs
from devtools.server import MODEL_NAME, PROJECT, Server, rendered, serving
from devtools.synthetic import write_model
from sparse_backend.limits import body, text

SPECS = yaml.safe_load((PROJECT / "roles/gateway/meta/argument_specs.yml").read_text())
GATEWAY = SPECS["argument_specs"]["main"]["options"]
LARGEST = GATEWAY["gateway_max_body_mib"]["default"] << 20
ENVELOPE = 1024  # bytes left for the rest of a body
FLAGS = {"tool-call-parser": "glm47", "enable-auto-tool-choice": True}
BRIEF = {"model": MODEL_NAME, "max_tokens": 1, "max_output_tokens": 1}
# Refused by the last check of all: on a CPU, the model itself would need hours for a long prompt.
NOT_FOR_THE_MODEL = {"top_p": 1e-60}
LIST_FIELDS = {"/v1/completions": "prompt", "/v1/responses": "input", "/detokenize": "tokens"}
MESSAGE = {"role": "user", "content": "a"}
Fields = dict[str, Any]


def repeated(entry: Any) -> list[Any]:
    return [entry] * ((LARGEST - ENVELOPE) // (len(encoded(entry)) + 1))


def encoded(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def shapes(route: str, context: int) -> Iterator[tuple[str, Fields]]:
    field = LIST_FIELDS.get(route, "messages")

    def saying(words: str) -> Fields:
        return {field: [MESSAGE | {"content": words}] if field == "messages" else words}

    truncated = {"truncate_prompt_tokens": 8, "truncation": "auto"}
    digits = "a1" * ((LARGEST - ENVELOPE) // 2)
    yield "text", saying(digits)
    yield "text with an emoji, truncated", saying(digits + "\U0001f600") | truncated
    yield "empty objects", {field: repeated({})}
    yield "token ids", {field: repeated(1)}
    yield "messages", {field: repeated(MESSAGE)}
    yield "stop string", saying("a") | {"stop": digits}
    yield "ignored field", saying("a") | {"other": digits + "\U0001f600"}

    most_text = text.most_bytes(context) - ENVELOPE
    yield "most text, truncated", saying(digits[:most_text]) | truncated
    yield "most text in long tokens", saying(" " * most_text) | truncated
    yield "most text and tokens", saying(digits[: context * 7 // 8].ljust(most_text)) | truncated
    yield "full context of digits", saying(digits[: context - ENVELOPE])
    yield "most negative token ids", {field: [-1] * (body.MAX_PUNCTUATION + context - ENVELOPE)}
    yield "most messages", {field: [MESSAGE] * body.MAX_ENTRIES["messages"]}
    yield "most bad messages", {field: [{}] * body.MAX_ENTRIES["messages"]}
    parts = [{"type": "text", "text": "a"}] * (body.MAX_VALUES // 3 - ENVELOPE)
    yield "most parts of a message", {field: [MESSAGE | {"content": parts}]}
    keys = dict.fromkeys(map(str, range(body.MAX_VALUES - ENVELOPE)), 1)
    yield "most unknown keys", {field: [MESSAGE | keys]}
    if route == "/v1/completions":
        for name, constraint in (
            ("nested repeats", {"regex": "((.{1,100}){1,100}){1,100}"}),
            ("ambiguous grammar", {"grammar": 'root ::= root root | [a-z ] | ""'}),
            ("wide schema", {"json": {"properties": dict.fromkeys(list(keys)[:9000], True)}}),
        ):
            yield name, saying("a") | {"structured_outputs": constraint}


def resident_bytes(server: list[psutil.Process]) -> int:
    """A forked child counts with the pages that are its own."""
    total = sum(process.memory_info().rss for process in server)
    for child in set(server[0].children(recursive=True)) - set(server):
        with suppress(psutil.Error):
            total += child.memory_full_info().uss
    return total


def until(done: threading.Event, sample: Callable[[], float], pause: float) -> float:
    largest = sample()
    while not done.wait(pause):
        largest = max(largest, sample())
    return largest


def bystanders_wait(server: Server) -> float:
    started = time.monotonic()
    server.complete("Hi", max_tokens=1)
    return time.monotonic() - started


def measure(server: Server, processes: list[psutil.Process], context: int) -> None:
    bystanders_wait(server)
    print(f"Alone, the bystander waits {bystanders_wait(server):.1f} s.")
    print("MB is the peak over the server's memory before the first body, so it includes leaks.")
    print(f"{'route':<26} {'body':<30}   MiB status  seconds    MB  bystander")
    idle = resident_bytes(processes)
    for route in GATEWAY["gateway_routes"]["default"]:
        for name, fields in shapes(route, context):
            content, done = encoded(BRIEF | NOT_FOR_THE_MODEL | fields), threading.Event()
            with ThreadPoolExecutor() as threads:
                peak = threads.submit(until, done, lambda: resident_bytes(processes), 0.02)
                wait = threads.submit(until, done, lambda: bystanders_wait(server), 0.05)
                started = time.monotonic()
                try:
                    response = httpx.request(
                        "GET" if route == "/v1/models" else "POST",
                        server.url + route,
                        content=content,
                        headers={"content-type": "application/json"},
                        timeout=300,
                    )
                finally:
                    done.set()
                seconds = time.monotonic() - started
            print(
                f"{route:<26} {name:<30} {len(content) / 2**20:5.1f} {response.status_code:6} "
                f"{seconds:8.1f} {(peak.result() - idle) / 1e6:5.0f} {wait.result():10.1f}",
                flush=True,
            )
            if route == "/v1/models":  # it reads no body
                break


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what the worst requests cost.")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=131_072)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
    config = configs.tiny(vocab_size=len(tokenizer), max_position_embeddings=arguments.context)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder, config)
        tokenizer.save_pretrained(folder)
        flags = FLAGS | {"kv-cache-memory-bytes": 8192 * arguments.context}
        with serving(rendered(folder, "cpu", flags), folder / "vllm.log") as server:
            measure(server, psutil.Process().children(recursive=True), arguments.context)


if __name__ == "__main__":
    main()
