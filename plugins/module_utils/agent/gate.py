"""The gate: a profile's questions, and whether the answers are right."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ..common.client import Client, served_model
from ..common.refusal import Refusal

Question = dict[str, Any]
CHAT = "/v1/chat/completions"
THINKING_TOKENS = 4096  # on top of max_tokens, for a model that has used those up on its reasoning


@dataclass
class Answer:
    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    has_thought: bool = False
    is_cut_off: bool = False

    def extend(self, choice: dict[str, Any]) -> None:
        message = choice.get("message") or choice.get("delta") or {}
        self.text += choice.get("text") or message.get("content") or ""
        self.token_ids += choice.get("token_ids") or []
        self.tool_calls += message.get("tool_calls") or []
        self.has_thought |= bool(message.get("reasoning"))
        self.is_cut_off |= choice.get("finish_reason") == "length"


def run_gate(client: Client, questions: list[Question]) -> list[dict[str, str]]:
    """Return each question's name, its answer and its `problem`, which is empty if it passed."""
    model = served_model(client)["id"]
    results: list[dict[str, str]] = []
    for question in questions:
        try:
            with ThreadPoolExecutor(question["concurrency"]) as pool:
                copies = [question] * question["concurrency"]
                answers = list(pool.map(lambda copy: _ask(client, model, copy), copies))
        except Refusal as refusal:
            # A server that has stopped answering would cost a time-out for every further question.
            return [*results, {"name": question["name"], "answer": "", "problem": str(refusal)}]
        worst = next((answer for answer in answers if _problem(question, answer)), answers[0])
        results.append(
            {"name": question["name"], "answer": worst.text, "problem": _problem(question, worst)}
        )
    return results


def describe(results: list[dict[str, str]]) -> str:
    return "\n".join(
        f"  {result['name']}: {result['problem'] or 'passed'}; answer: {result['answer'][:500]!r}"
        for result in results
    )


def _problem(question: Question, answer: Answer) -> str:
    mismatch = _mismatch(question, answer)
    # A completion always runs to max_tokens, so there its end says nothing.
    return f"{_cut_off(answer)}{mismatch}" if mismatch and question["chat"] else mismatch


def _cut_off(answer: Answer) -> str:
    if not answer.is_cut_off:
        return ""
    when = "while it was still thinking" if answer.has_thought and not answer.text else "too early"
    return f"the answer was cut off {when}, so raise max_tokens unless it rambles; "


def _mismatch(question: Question, answer: Answer) -> str:
    if question["contains"] and question["contains"].casefold() not in answer.text.casefold():
        return f"expected it to contain {question['contains']!r}"
    if question["equals"] and answer.text != question["equals"]:
        return f"expected {question['equals']!r}"
    if question["token_ids"] and answer.token_ids != question["token_ids"]:
        return f"expected the tokens {question['token_ids']}, got {answer.token_ids}"
    return "" if question["token_ids"] or answer.text.strip() else "expected some text"


def _ask(client: Client, model: str, question: Question) -> Answer:
    text = question["prompt"] or question["chat"]
    if filler := question["filler"]:
        text = text.replace("{filler}", filler["text"] * filler["repeat"])
    body = {
        "model": model,
        "temperature": 0,
        "max_tokens": question["max_tokens"],
        "stream": question["stream"],
        "return_token_ids": bool(question["token_ids"]),
        **question["request"],
    }
    if question["prompt"]:
        return _complete(client, "/v1/completions", {**body, "prompt": text})
    body["messages"] = [{"role": "user", "content": text}]
    if question["tool"]:
        return _tool_round_trip(client, body, question["tool"])
    return _complete(client, CHAT, body)


def _tool_round_trip(client: Client, body: dict[str, Any], tool: dict[str, Any]) -> Answer:
    function = {key: tool[key] for key in ("name", "description", "parameters")}
    body = {**body, "tools": [{"type": "function", "function": function}]}
    first = _complete(client, CHAT, body)
    if {call["function"]["name"] for call in first.tool_calls} != {tool["name"]}:
        raise Refusal(
            f"{_cut_off(first)}expected a call of {tool['name']}, got "
            f"{first.tool_calls or first.text!r}. "
            "If the call came as text, check the flag tool-call-parser"
        )
    messages = [
        *body["messages"],
        {"role": "assistant", "content": first.text, "tool_calls": first.tool_calls},
        *(
            {"role": "tool", "tool_call_id": call["id"], "content": tool["result"]}
            for call in first.tool_calls
        ),
    ]
    return _complete(client, CHAT, {**body, "messages": messages})


def _complete(client: Client, path: str, body: dict[str, Any]) -> Answer:
    answer = _answer(client, path, body)
    if answer.is_cut_off and answer.has_thought:
        context = served_model(client).get("max_model_len") or float("inf")
        # Without a limit, vLLM stops at the end of the context. A limit beyond that is a 400.
        longer = body["max_tokens"] + THINKING_TOKENS
        return _answer(
            client, path, body | {"max_tokens": longer if 2 * longer < context else None}
        )
    return answer


def _answer(client: Client, path: str, body: dict[str, Any]) -> Answer:
    response = client.request(path, body)
    chunks = [response]
    if body["stream"]:
        chunks = [line[5:].strip() for line in response.split("\n") if line.startswith("data:")]
        if not chunks or chunks.pop() != "[DONE]":
            raise Refusal(f"the stream broke off: {response[-500:]!r}")
    answer = Answer()
    for chunk in map(json.loads, chunks):
        if "error" in chunk:
            raise Refusal(f"vLLM reported {chunk['error']}")
        for choice in chunk["choices"]:
            answer.extend(choice)
    return answer
