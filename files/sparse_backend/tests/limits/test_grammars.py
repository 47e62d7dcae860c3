import os
import time

import pytest
import xgrammar
from vllm.v1.structured_output.backend_xgrammar import XgrammarGrammar

from sparse_backend.limits import trial
from sparse_backend.patches import table

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


def spin():
    trial.allow_processor_seconds(0.05)
    while True:
        pass


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (spin, "processor time"),
        (lambda: time.sleep(600), "limit of 2 s"),
        (lambda: bytearray(1 << 30), "512 MiB"),
        (lambda: os.kill(os.getpid(), 9), "crashes"),
    ],
)
def test_a_trial_is_stopped(work, message, monkeypatch):
    monkeypatch.setattr(trial, "MAX_SECONDS", 2)
    with pytest.raises(trial.OverBudgetError, match=message):
        trial.run(work)


def test_a_trial_passes_on_an_error():
    trial.run(lambda: int("1"))
    with pytest.raises(trial.TrialError, match="invalid literal"):
        trial.run(lambda: int("a"))


def tokens_accepted(ebnf, most):
    vocabulary = ["a" * length for length in range(1, 9)]
    compiled = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(vocabulary)).compile_grammar(ebnf)
    grammar = XgrammarGrammar(len(vocabulary), xgrammar.GrammarMatcher(compiled), compiled)
    mask = xgrammar.allocate_token_bitmask(1, len(vocabulary))
    for count in range(most):
        grammar.fill_bitmask(mask, 0)
        if not grammar.accept_tokens("request", [7]):
            return count
    return most


def test_the_engine_ends_only_a_grammar_that_gets_ever_slower():
    table.apply(table.When.ALWAYS)
    assert tokens_accepted('root ::= "a"+', 5000) == 5000
    assert 0 < tokens_accepted('root ::= root root | "a"', 5000) < 5000
