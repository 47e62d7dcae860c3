"""Real `vllm serve` on the CPU, in float32, against transformers."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from devtools import configs
from devtools.oracle import greedy_tokens, hangs_on_rounding, load_oracle, prompt_logprobs
from devtools.server import PLUGIN, PROJECT, rendered, serving
from devtools.synthetic import float_types, mixed_types, write_model
from sparse_backend.weights.blocks import Quant
from sparse_backend.weights.gguf_file import open_model

pytestmark = pytest.mark.server

SHORT_PROMPT, ANSWER_TOKENS = list(range(10, 18)), 24
MTP = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 1}}


def llama_cpp(tool, *arguments):
    assert shutil.which(tool), f"{tool} is not on PATH. scripts/test installs it."
    subprocess.run([tool, *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """Quantized and split by llama.cpp, with different types inside two fused layers."""
    folder = tmp_path_factory.mktemp("model")
    (floats,) = write_model(folder, configs.tiny(), float_types, mtp=True)
    whole = folder / "whole.gguf"
    overrides = ["attn_kv_a_mqa=q8_0", "ffn_up_exps=q5_k", "attn_output=iq4_xs"]
    llama_cpp(
        "llama-quantize",
        *(a for o in overrides for a in ("--tensor-type", o)),
        floats,
        whole,
        "Q4_K_M",
    )
    llama_cpp("llama-gguf-split", "--split", "--split-max-tensors", 30, whole, folder / "part")
    floats.unlink()
    whole.unlink()
    tensors = open_model(folder).tensors.values()
    assert {Quant.Q4_K, Quant.Q5_K, Quant.Q6_K, Quant.Q8_0} <= {t.type for t in tensors}
    assert len({tensor.path for tensor in tensors}) > 1
    return folder


def long_prompt(oracle):
    """Longer than the top-k of 128, and chosen without a look at the server's answer."""
    rng = np.random.default_rng(0)
    prompts = (rng.integers(2, 300, 150).tolist() for _ in range(200))
    return next(prompt for prompt in prompts if not hangs_on_rounding(oracle, prompt))


def serve(folder, tmp_path, flags):
    return serving(rendered(folder, "cpu", flags), tmp_path / "vllm.log")


def assert_matches_transformers(server, folder):
    oracle = load_oracle(folder)
    prompt = long_prompt(oracle)
    error = server.prompt_logprobs(prompt) - prompt_logprobs(oracle, prompt)
    print(f"largest error in a log-probability: {error.abs().max():.1e}")
    assert error.abs().max() < 1e-3
    assert "TRITON_MLA_SPARSE" in server.log.read_text()


def test_the_prompt_tells_sparse_attention_from_dense(quantized):
    oracle = load_oracle(quantized)
    prompt = long_prompt(oracle)
    sparse = prompt_logprobs(oracle, prompt)
    for layer in oracle.model.layers:
        layer.self_attn.indexer.index_topk = len(prompt)
    assert (prompt_logprobs(oracle, prompt) - sparse).abs().max() > 0.1


def test_one_rank_with_speculative_decoding(quantized, tmp_path):
    with serve(quantized, tmp_path, MTP) as server:
        assert_matches_transformers(server, quantized)
        tokens = server.complete(SHORT_PROMPT, max_tokens=ANSWER_TOKENS)["token_ids"]
        drafts = server.metric("vllm:spec_decode_num_draft_tokens_total")
        accepted = server.metric("vllm:spec_decode_num_accepted_tokens_total")
        for only_the_best in ({"top_k": 1}, {"top_p": 1e-6}):
            sampled = server.complete(SHORT_PROMPT, max_tokens=3, temperature=1, **only_the_best)
            assert sampled["token_ids"] == tokens[:3]
    assert tokens == greedy_tokens(load_oracle(quantized), SHORT_PROMPT, ANSWER_TOKENS)
    assert 0 < accepted < drafts


def test_two_ranks(quantized, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_RESIDUAL_SP_MIN_TOKENS", "100")  # the ranks share out a long prompt
    with serve(quantized, tmp_path, {"tensor-parallel-size": 2}) as server:
        assert_matches_transformers(server, quantized)
        tokens = server.complete(SHORT_PROMPT, max_tokens=ANSWER_TOKENS)["token_ids"]
    assert tokens == greedy_tokens(load_oracle(quantized), SHORT_PROMPT, ANSWER_TOKENS)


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


@pytest.mark.slow
def test_a_pipeline_that_splits_layers_which_share_their_top_k(tmp_path):
    folder = tmp_path / "model"
    write_model(folder, configs.tiny(num_hidden_layers=4, index_topk_pattern="FSSF"), mtp=True)
    with serve(folder, tmp_path, {"pipeline-parallel-size": 2} | MTP) as server:
        assert_matches_transformers(server, folder)


@pytest.mark.slow
def test_eight_ranks(tmp_path):
    folder = tmp_path / "model"
    widths = {"intermediate_size": 2048, "moe_intermediate_size": 2048}
    write_model(folder, configs.tiny(num_attention_heads=8, **widths), mixed_types)
    flags = {"tensor-parallel-size": 8, "kv-cache-memory-bytes": 32 << 20}
    with serve(folder, tmp_path, flags) as server:
        assert_matches_transformers(server, folder)
