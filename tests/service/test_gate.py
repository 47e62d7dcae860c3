"""The gate's judgement, against a stand-in for a chat model that the test scripts."""

import json

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.agent.gate import run_gate
from ansible_collections.glmserve.deploy.plugins.plugin_utils.spec.gate import checked_gate

from testbed.specs import profile_named, spec_for

CALL = {"id": "call-1", "type": "function", "function": {"name": "code", "arguments": "{}"}}
TOOL = {"name": "code", "parameters": {"type": "object"}, "result": "90517"}


class ScriptedModel:
    def __init__(self, *replies):
        self.replies, self.bodies = list(replies), []

    def request(self, path, body=None):
        if path == "/v1/models":
            return json.dumps({"data": [{"id": "glm"}]})
        self.bodies.append(body)
        return self.replies.pop()


def reply(content, end="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": end}
    return json.dumps({"choices": [choice]})


def stream(*pieces, end="data: [DONE]\n\n"):
    chunks = [json.dumps({"choices": [{"delta": {"content": piece}}]}) for piece in pieces]
    return "".join(f"data: {chunk}\n\n" for chunk in chunks) + end


def problem(model, **question):
    return run_gate(model, checked_gate([{"name": "question", "chat": "question", **question}]))[0][
        "problem"
    ]


def test_a_substring_matches_in_any_case_but_not_in_the_reasoning():
    assert not problem(ScriptedModel(reply("It is PARIS.")), contains="Paris")
    assert "Paris" in problem(ScriptedModel(reply(None, reasoning="Paris")), contains="Paris")


THINKING = reply(None, "length", reasoning="Let me see")


def test_a_model_that_spends_its_tokens_on_thinking_gets_more():
    model = ScriptedModel(reply("Paris", reasoning="Let me see"), THINKING)
    assert not problem(model, contains="Paris")
    assert [body["max_tokens"] for body in model.bodies] == [256, 4352]
    calls = ScriptedModel(reply("90517"), THINKING, reply(None, tool_calls=[CALL]), THINKING)
    assert not problem(calls, tool=TOOL, contains="90517")


def test_a_cut_off_answer_is_told_from_a_wrong_one():
    assert "still thinking" in problem(ScriptedModel(THINKING, THINKING), contains="Paris")
    assert "cut off too early" in problem(ScriptedModel(reply("It is", "length")), contains="Paris")
    wrong = problem(ScriptedModel(reply("Lyon", reasoning="Let me see")), contains="Paris")
    assert wrong == "expected it to contain 'Paris'"


def test_one_wrong_answer_among_concurrent_ones_fails():
    model = ScriptedModel(reply("Tokyo"), reply("Kyoto"), reply("Tokyo"))
    assert problem(model, contains="Tokyo", concurrency=3)


def test_an_empty_answer_fails_a_question_that_expects_nothing_in_particular():
    assert problem(ScriptedModel(reply(" ")))


def test_a_stream_must_be_whole():
    assert not problem(ScriptedModel(stream("4", "2")), contains="42", stream=True)
    assert "broke off" in problem(ScriptedModel(stream("42", end="")), contains="42", stream=True)
    error = 'data: {"error": "engine dead"}\n\ndata: [DONE]\n\n'
    assert "engine dead" in problem(ScriptedModel(stream("42", end=error)), stream=True)


def test_a_tool_call_makes_the_round_trip():
    model = ScriptedModel(reply("It is 90517."), reply(None, tool_calls=[CALL]))
    assert not problem(model, tool=TOOL, contains="90517")
    assert model.bodies[1]["messages"][1:] == [
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call-1", "content": "90517"},
    ]


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([reply("<tool_call>code</tool_call>")], "tool-call-parser"),
        ([reply("I got no result."), reply(None, tool_calls=[CALL])], "90517"),
    ],
)
def test_a_call_left_as_text_or_a_dropped_result_fails(replies, expected):
    assert expected in problem(ScriptedModel(*replies), tool=TOOL, contains="90517")


def test_glm_is_asked_to_recall_from_beyond_top_k_without_thinking():
    recall = [each for each in spec_for(profile_named("glm-5-q4")).service.gate if each["filler"]]
    model = ScriptedModel(reply("?"))
    run_gate(model, recall)
    assert len(model.bodies[0]["messages"][0]["content"].split()) > 2 * 2048
    assert model.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}
