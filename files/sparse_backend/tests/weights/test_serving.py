"""Real `vllm serve` on the CPU, in float32, against transformers."""

import shutil
import subprocess
import sys

import pytest

from devtools import configs
from devtools.llama_cpp import write_converted_model
from devtools.oracle import greedy_tokens, load_oracle, prompt_beyond_top_k, prompt_logprobs
from devtools.server import PLUGIN, PROJECT, rendered, serving
from devtools.synthetic import mixed_types, write_model
from sparse_backend.gguf.blocks import Quant
from sparse_backend.gguf.file import open_model

pytestmark = pytest.mark.server

SHORT_PROMPT, ANSWER_TOKENS = list(range(50, 58)), 24
MTP = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 1}}


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_converted_model(folder, configs.tiny())
    tensors = open_model(folder).tensors.values()
    assert {Quant.Q4_K, Quant.Q5_K, Quant.Q6_K, Quant.Q8_0} <= {t.type for t in tensors}
    assert len({tensor.path for tensor in tensors}) > 1
    return folder


def serve(folder, tmp_path, flags):
    return serving(rendered(folder, "cpu", flags), tmp_path / "vllm.log")


def assert_matches_transformers(server, folder):
    """Returns the tokens that it decoded."""
    oracle = load_oracle(folder)
    prompt = prompt_beyond_top_k(oracle)
    error = server.prompt_logprobs(prompt) - prompt_logprobs(oracle, prompt)
    print(f"largest error in a log-probability: {error.abs().max():.1e}")
    assert error.abs().max() < 1e-3
    assert "TRITON_MLA_SPARSE" in server.log.read_text()
    tokens = server.complete(SHORT_PROMPT, max_tokens=ANSWER_TOKENS, ignore_eos=True)["token_ids"]
    assert len(tokens) == ANSWER_TOKENS
    assert tokens == greedy_tokens(oracle, SHORT_PROMPT, ANSWER_TOKENS)
    return tokens


def test_the_prompt_tells_sparse_attention_from_dense(quantized):
    oracle = load_oracle(quantized)
    prompt = prompt_beyond_top_k(oracle)
    sparse = prompt_logprobs(oracle, prompt)
    for layer in oracle.model.layers:
        layer.self_attn.indexer.index_topk = len(prompt)
    assert (prompt_logprobs(oracle, prompt) - sparse).abs().max() > 0.1


def test_one_rank_with_speculative_decoding(quantized, tmp_path):
    with serve(quantized, tmp_path, MTP) as server:
        tokens = assert_matches_transformers(server, quantized)
        drafts = server.metric("vllm:spec_decode_num_draft_tokens_total")
        accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
        for only_the_best in ({"top_k": 1}, {"top_p": 1e-6}):
            sampled = server.complete(SHORT_PROMPT, max_tokens=3, temperature=1, **only_the_best)
            assert sampled["token_ids"] == tokens[:3]
    assert 0 < accepted < drafts


def test_two_ranks(quantized, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_RESIDUAL_SP_MIN_TOKENS", "100")  # the ranks share out a long prompt
    with serve(quantized, tmp_path, {"tensor-parallel-size": 2}) as server:
        assert_matches_transformers(server, quantized)


@pytest.mark.slow
def test_the_wheel_alone_serves_from_a_fresh_environment(quantized, tmp_path):
    source, env = tmp_path / "source", tmp_path / "env"
    shutil.copytree(PLUGIN / "src", source / "src")
    shutil.copy(PLUGIN / "pyproject.toml", source)
    lock = PROJECT / "roles/python_env/files/requirements.txt"
    subprocess.check_call(["uv", "build", "--quiet", "--wheel", source])
    (wheel,) = source.glob("dist/*.whl")
    subprocess.check_call(["uv", "venv", "--quiet", "--python", sys.executable, env])
    subprocess.check_call(["uv", "pip", "install", "--quiet", "--python", env, "-c", lock, wheel])

    settings = rendered(quantized, "cpu", {})
    with serving(settings, tmp_path / "vllm.log", [str(env / "bin/vllm")]) as server:
        assert_matches_transformers(server, quantized)
    shutil.rmtree(env)


def test_a_pipeline_that_splits_layers_which_share_their_top_k(tmp_path):
    folder = tmp_path / "model"
    write_converted_model(folder, configs.tiny(num_hidden_layers=4, index_topk_pattern="FSSF"))
    with serve(folder, tmp_path, {"pipeline-parallel-size": 2} | MTP) as server:
        assert_matches_transformers(server, folder)
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0


@pytest.mark.slow
def test_eight_ranks(tmp_path):
    folder = tmp_path / "model"
    widths = {"intermediate_size": 2048, "moe_intermediate_size": 2048}
    write_model(folder, configs.tiny(num_attention_heads=8, **widths), mixed_types)
    flags = {"tensor-parallel-size": 8, "kv-cache-memory-bytes": 32 << 20}
    with serve(folder, tmp_path, flags) as server:
        assert_matches_transformers(server, folder)
