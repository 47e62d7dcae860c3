"""The fit check's arithmetic. scripts/gpu-check holds it against vLLM on a GPU."""

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import GIB, Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.store import fit

GLM_5 = {
    "num_hidden_layers": 78,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "index_head_dim": 128,
}
PLAN = {
    "gpu_bytes_per_rank": 60 * GIB,
    "draft_bytes_per_rank": GIB,
    "has_mtp": True,
    "cache": fit.cache_shape(GLM_5, ranks=8, indexers=78),
    "context": 202752,
}
WORKSPACE = fit.Fit.of(PLAN, {}, 96 * GIB).workspace


@pytest.mark.parametrize("indexers", [78, 21], ids=["GLM-5", "GLM-5.2"])
@pytest.mark.parametrize(
    ("cache_type", "row"), [("auto", 1152), ("fp8", 576), ("fp8_e4m3", 576), ("fp8_ds_mla", 656)]
)
def test_a_token_takes_a_row_in_each_layer_and_a_key_in_each_indexer(cache_type, row, indexers):
    shape = fit.cache_shape(GLM_5, 8, indexers)
    assert fit.cache_bytes_per_token(shape, cache_type, True) == 79 * row + (indexers + 1) * 132
    assert fit.cache_bytes_per_token(shape, cache_type, False) == 78 * row + indexers * 132


@pytest.mark.parametrize(
    ("cache_type", "held"), [("auto", 251_200), ("fp8", 455_104), ("fp8_ds_mla", 409_152)]
)
def test_the_fit_is_within_five_percent_of_what_vllm_held(cache_type, held):
    """As scripts/gpu-check recorded it on an H200, of which 97,360 MiB were left."""
    plan = PLAN | {"gpu_bytes_per_rank": 66_289_828_352}
    foreseen = fit.Fit.of(plan, {"kv-cache-dtype": cache_type}, 97_360 << 20).tokens
    assert foreseen == pytest.approx(held, rel=0.05)


def test_ordinary_attention_is_split_over_the_gpus():
    config = {"num_hidden_layers": 2, "num_attention_heads": 8, "hidden_size": 512}
    assert fit.cache_bytes_per_token(fit.cache_shape(config, 4, 0), "auto", False) == 2 * 512


def test_vllm_takes_the_whole_gpu_unless_it_is_given_less():
    def room(**flags):
        named = {name.replace("_", "-"): value for name, value in flags.items()}
        return fit.Fit.of(PLAN, named, 96 * GIB).room

    assert room() == room(gpu_memory_utilization=1)
    assert room() == 36 * GIB - fit.RESERVED_BYTES - WORKSPACE
    assert room(gpu_memory_utilization=0.75) == 12 * GIB - WORKSPACE
    assert room(speculative_config=None) == room() + GIB
    assert room(enforce_eager=True) > room() + GIB
    assert room(kv_cache_memory_bytes=GIB, gpu_memory_utilization=0.1) == GIB


def test_the_fit_names_the_longest_context_that_fits():
    serve = {"gpu-memory-utilization": 0.75}
    longest = int((12 * GIB - WORKSPACE) / 101_436)
    with pytest.raises(Refusal, match=f"Set max-model-len to {longest} or less"):
        fit.check_fit(PLAN, serve, 96 * GIB)
    with pytest.raises(Refusal, match="does not fit"):
        fit.check_fit(PLAN, serve | {"max-model-len": longest + 1}, 96 * GIB)
    for change in (
        {"max-model-len": longest},
        {"max-model-len": "auto"},
        {"pipeline-parallel-size": 2},
    ):
        fit.check_fit(PLAN, serve | change, 96 * GIB)
