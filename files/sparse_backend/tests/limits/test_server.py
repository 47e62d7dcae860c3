"""One real `vllm serve` meets each limit, then random requests, while a bystander keeps asking."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest
import yaml
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from devtools import configs
from devtools.server import MODEL_NAME, PROJECT, rendered, serving
from devtools.synthetic import write_model, write_tokenizer

pytestmark = pytest.mark.server

VOCABULARY = 1200
FLAGS = {
    "speculative-config": {"method": "mtp", "num_speculative_tokens": 1},
    "max-num-seqs": 8,
    # On a CPU, each token of a prompt takes time.
    "max-model-len": 48,
    "chat-template": "{% for message in messages %}{{ message.content }}{% endfor %}",
    "tool-call-parser": "glm47",
    "enable-auto-tool-choice": True,
}
GATEWAY = yaml.safe_load((PROJECT / "roles/gateway/meta/argument_specs.yml").read_text())
ROUTES = GATEWAY["argument_specs"]["main"]["options"]["gateway_routes"]["default"]
NEVER_SECONDS = 120
HELLO = [{"role": "user", "content": "Hi"}]
SMALLEST = {
    "/v1/models": {},
    "/v1/completions": {"prompt": "Hi", "max_tokens": 1},
    "/v1/chat/completions": {"messages": HELLO, "max_tokens": 1},
    "/v1/responses": {"input": "Hi", "max_output_tokens": 1},
    "/v1/messages": {"messages": HELLO, "max_tokens": 1},
    "/v1/messages/count_tokens": {"messages": HELLO},
    "/tokenize": {"prompt": "Hi"},
    "/detokenize": {"tokens": [5]},
}


def written(folder):
    write_model(folder, configs.tiny(vocab_size=VOCABULARY, num_hidden_layers=1), mtp=True)
    write_tokenizer(folder, VOCABULARY - 20)  # as in GLM-5, the last ids have no text
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with serving(rendered(written(folder), "cpu", FLAGS), folder / "vllm.log") as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server.url, timeout=NEVER_SECONDS) as client:
        yield client


@pytest.fixture(scope="module")
def api(client):
    return client.get("/openapi.json").json()


def post(client, route, fields):
    body = json.dumps({"model": MODEL_NAME} | SMALLEST[route] | fields)  # httpx refuses NaN
    return client.post(route, content=body, headers={"content-type": "application/json"})


def bias(entries):
    return {"logit_bias": dict.fromkeys(range(entries), 1)}


def stop_tokens(entries):
    return {"min_tokens": 1, "stop_token_ids": list(range(10, 10 + entries))}


def repetition(size):
    return {"repetition_detection": {"max_pattern_size": size, "min_count": 2}}


def truncated(characters):
    return {"prompt": "a" * characters, "truncate_prompt_tokens": 4}


def limit(field, words, at, past):
    return pytest.param(field, words, at, past, id=f"{field} {words}")


@pytest.mark.parametrize(
    ("field", "words", "at", "past"),
    [
        limit("logit_bias", "1024", bias(1024), bias(1025)),
        limit(
            "allowed_token_ids",
            "1024",
            {"allowed_token_ids": list(range(1024))},
            {"allowed_token_ids": list(range(1025))},
        ),
        limit(
            "allowed_token_ids",
            "forbid",
            {"allowed_token_ids": [1, 2], "min_tokens": 1},
            {"allowed_token_ids": [1], "min_tokens": 1},
        ),
        limit("stop_token_ids", "128", stop_tokens(127), stop_tokens(128)),
        limit("seed", str(2**63 - 2), {"n": 2, "seed": 2**63 - 2}, {"n": 2, "seed": 2**63 - 1}),
        limit("n", "limit is 4", {"n": 4}, {"n": 5}),
        limit("prompt", "limit is 4", {"prompt": ["a"] * 4}, {"prompt": ["a"] * 5}),
        limit("prompt", "131072", truncated(131_072), truncated(2 << 20)),
        limit("top_p", "1e-30", {"top_p": 1e-30}, {"top_p": 1e-60}),
        limit(
            "repetition_penalty", "1000", {"repetition_penalty": 1000}, {"repetition_penalty": 1e39}
        ),
        limit("repetition_detection", "4096", repetition(2048), repetition(2049)),
        limit("request_id", "1024", {"request_id": "a" * 1024}, {"request_id": "a" * 1025}),
        limit("stop", "surrogate", {"stop": "\U0001f600"}, {"stop": "\ud83d"}),
        limit(
            "thinking_token_budget",
            "",
            {"thinking_token_budget": -1},
            {"thinking_token_budget": 2**64},
        ),
        limit(
            "vllm_xargs",
            "object",
            {"vllm_xargs": {"other": "a"}},
            {"vllm_xargs": {"kv_transfer_params": "a"}},
        ),
        limit(
            "structured output",
            "limit",
            {"structured_outputs": {"regex": "(a{1,3}){1,3}"}},
            {"structured_outputs": {"regex": "((.{1,100}){1,100}){1,100}"}},
        ),
    ],
)
def test_served_at_a_limit_and_refused_past_it(client, field, words, at, past):
    refused = post(client, "/v1/completions", past)
    assert refused.status_code == 400
    assert field in refused.json()["error"]["message"]
    assert words in refused.json()["error"]["message"]
    served = post(client, "/v1/completions", at)
    assert served.status_code == 200, served.text


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_raise_before_a_stream_begins(server, stream):
    common = {"model": MODEL_NAME, "stream": stream}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as sdk:
        for create, prompt in (
            (sdk.completions.create, {"prompt": "Hi"}),
            (sdk.chat.completions.create, {"messages": HELLO}),
            (sdk.responses.create, {"input": "Hi"}),
        ):
            with pytest.raises(openai.BadRequestError, match="limit is 1024") as caught:
                create(**common, **prompt, extra_body=bias(1025))
            assert caught.value.param == "logit_bias"
    with anthropic.Anthropic(base_url=server.url, api_key="none") as sdk:
        for fields in ({"top_p": 1e-60}, {"stop_sequences": ["a" * 20_000]}):
            with pytest.raises(anthropic.BadRequestError, match="limit") as caught:
                sdk.messages.create(**common, messages=HELLO, max_tokens=1, extra_body=fields)
            assert caught.value.body["type"] == "error"
            assert caught.value.body["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    ("route", "first", "last"),
    [
        ("/v1/chat/completions", '"role":"assistant"', "[DONE]"),
        ("/v1/responses", "response.created", "response."),
        ("/v1/messages", "message_start", "message_stop"),
    ],
)
def test_an_accepted_stream_arrives_whole(client, route, first, last):
    events = post(client, route, {"stream": True}).text.strip().split("\n\n")
    assert first in events[0]
    assert last in events[-1]


def test_an_agent_with_many_tools_and_messages_is_served(client):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in "abcdefgh"}}
    tools = [
        {"type": "function", "function": {"name": f"tool{i}", "parameters": schema}}
        for i in range(300)
    ]
    fields = {"tools": tools, "messages": HELLO * 5000, "truncate_prompt_tokens": 4}
    served = post(client, "/v1/chat/completions", fields | {"tool_choice": "required"})
    assert served.status_code == 200, served.text


def test_a_long_list_of_bad_entries_is_not_validated_to_its_end(client):
    one, many = (post(client, "/detokenize", {"tokens": [-1] * count}) for count in (1, 1000))
    assert one.status_code == 400
    assert many.json() == one.json()


INTEGERS = st.integers(-2, 5) | st.sampled_from(
    [21, VOCABULARY - 1, VOCABULARY, 2**31 - 1, 2**31, 2**63 - 1, 2**63, 2**64, -(2**63), -(2**70)]
)
NUMBERS = st.floats() | st.sampled_from([0, 1e-300, 1e-20, 1e-3, 0.5, 1, 2, 1000, 1e39])
TEXTS = st.text(max_size=4) | st.sampled_from(
    ["a", "7", "-1", "\0", "\ud83d", "</s>", "a+", "(", "{}", 'root ::= "a"', "a" * 20_000]
)
KEYS = TEXTS | st.sampled_from(
    ["type", "$ref", "kv_transfer_params", "do_remote_prefill", "prompt_token_ids", "tokenize"]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | INTEGERS | NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
SCALARS = {"integer": INTEGERS, "number": NUMBERS, "string": TEXTS, "boolean": st.booleans()}
# A long answer is no fault, and on a CPU it takes minutes.
ANSWER_LENGTHS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}


def resolved(schema, api):
    name = schema.get("$ref", "").rpartition("/")[2]
    return api["components"]["schemas"][name] if name else schema


def options_of(schema):
    return [s for s in schema.get("anyOf", schema.get("oneOf", [])) if s.get("type") != "null"]


def value_of(draw, schema, api):
    """Nearly always of the declared type, so that it gets past validation, but at an extreme."""
    if schema is True or draw(st.integers(0, 15)) == 15:
        return draw(ANYTHING)
    schema = resolved(schema, api)
    if options := options_of(schema):
        return value_of(draw, draw(st.sampled_from(options)), api)
    if "const" in schema or "enum" in schema:
        return draw(st.sampled_from(schema.get("enum") or [schema["const"]]))
    if schema.get("properties"):
        return fields_of(draw, schema, api, schema.get("required", []))
    if schema.get("type") == "object":
        keys = draw(st.lists(KEYS, max_size=2))
        return {key: value_of(draw, schema.get("additionalProperties", True), api) for key in keys}
    if schema.get("type") == "array":
        entries = [value_of(draw, schema.get("items", True), api) for _ in range(2)]
        return entries[: draw(st.integers(0, 2))] * draw(st.sampled_from([1, 1, 1, 600]))
    return draw(SCALARS.get(schema.get("type"), ANYTHING))


def fields_of(draw, schema, api, required=()):
    names = sorted(schema["properties"].keys() - ANSWER_LENGTHS)
    chosen = [*required, *draw(st.lists(st.sampled_from(names), min_size=1, max_size=3))]
    return {name: value_of(draw, schema["properties"][name], api) for name in chosen}


@pytest.fixture
def bystander(server):
    """Fails the test unless every one of its requests, to the very end, got the same token."""
    expected = server.complete("Hi", max_tokens=1)["token_ids"]
    done = threading.Event()

    def keep_asking():
        while not done.wait(1):
            assert server.complete("Hi", max_tokens=1)["token_ids"] == expected
        assert server.complete("Hi", max_tokens=1)["token_ids"] == expected

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(keep_asking)
        yield
        done.set()
        asking.result()


@pytest.mark.usefixtures("bystander")
@pytest.mark.parametrize("route", ROUTES)
def test_random_requests_get_no_server_error(client, api, route):
    operation = api["paths"][route].get("post")
    requests = []

    @seed(0)
    @settings(
        max_examples=60,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def collect(data):
        if operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            schema = resolved(data.draw(st.sampled_from(options_of(schema) or [schema])), api)
            requests.append(fields_of(data.draw, schema, api))
        else:
            requests.append(data.draw(st.dictionaries(st.text(), st.text())))

    def ask(fields):
        response = post(client, route, fields) if operation else client.get(route, params=fields)
        assert response.status_code < 500, f"{ascii(fields)[:2000]}: {response.text}"
        assert "InternalServerError" not in response.text, ascii(fields)[:2000]
        return response.status_code

    collect()
    with ThreadPoolExecutor(4) as threads:  # so that they share the engine's batches
        assert 200 in set(threads.map(ask, requests))
