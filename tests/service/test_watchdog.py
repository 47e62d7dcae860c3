"""The watchdog's verdicts, on a simulated clock and engine. Molecule freezes a real one."""

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.agent import watchdog
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import Refusal


class Simulation:
    def __init__(self, metrics, answers):
        self.now, self.metrics, self.answers = 0, metrics, answers

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def get(self, path):
        return self.metrics(self.now)

    def request(self, path, body):
        if not self.answers:
            self.now += 150
            raise Refusal("timed out")


@pytest.mark.parametrize(
    ("metrics", "answers", "stalled"),
    [
        pytest.param(lambda now: "vllm:generation_tokens_total 5", True, False, id="idle"),
        pytest.param(lambda now: f"vllm:generation_tokens_total {now}", False, False, id="busy"),
        pytest.param(
            lambda now: f"vllm:kv_cache_usage_perc {now // 280}", False, False, id="slow prefill"
        ),
        pytest.param(
            lambda now: f"vllm:prompt_tokens_total 5\nprocess_cpu {now}", False, True, id="frozen"
        ),
        pytest.param(
            lambda now: None if now else "vllm:prompt_tokens_total 5", False, True, id="silent"
        ),
    ],
)
def test_only_an_engine_without_progress_is_stalled(monkeypatch, metrics, answers, stalled):
    simulation = Simulation(metrics, answers)
    monkeypatch.setattr(watchdog, "time", simulation)
    monkeypatch.setattr(watchdog.client, "engine", lambda *timeout: simulation)
    monkeypatch.setattr(watchdog, "_is_watched", lambda: True)
    assert watchdog.is_stalled(300) == stalled
    assert simulation.now >= 300 or not stalled
