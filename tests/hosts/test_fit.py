"""The fit check's arithmetic. scripts/gpu-check holds it against vLLM on a GPU."""

import random
from itertools import combinations, pairwise

import pytest
from ansible_collections.glmserve.deploy.plugins.module_utils.common.refusal import GIB, Refusal
from ansible_collections.glmserve.deploy.plugins.module_utils.store import fit, stages

from testbed.specs import spec_for

GLM_5 = {
    "num_hidden_layers": 78,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "index_head_dim": 128,
}
PLAN = {
    "gpu_bytes_per_rank": 60 * GIB,
    "draft_bytes_per_rank": GIB,
    "embedding_bytes": GIB // 4,
    "layer_bytes": [GIB // 10] * 3 + [58 * GIB // 75] * 75,
    "indexer_layers": list(range(78)),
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


def test_the_fullest_stage_decides_and_balancing_lightens_it():
    flags = {"pipeline-parallel-size": 3}
    by_count, by_bytes = (fit.Fit.of(PLAN, flags, 30 * GIB, each) for each in ([26] * 3, None))
    assert by_count.weights == pytest.approx((26 * 58 / 75 + 0.45 + 1 + 0.25) * GIB)
    assert stages.balanced(PLAN, flags) == [28, 26, 24]
    assert by_bytes.weights < by_count.weights - GIB and by_bytes.tokens > by_count.tokens
    just_the_average = int(20 * GIB + by_count.workspace + fit.RESERVED_BYTES + GIB)
    with pytest.raises(Refusal, match=r"the fullest GPU would hold 21\.8 GiB"):
        fit.check_fit(PLAN, flags, just_the_average, [26] * 3)


def test_a_model_whose_layers_cannot_be_told_apart_is_taken_to_split_evenly():
    plan = PLAN | {"layer_bytes": []}
    assert fit.Fit.of(plan, {"pipeline-parallel-size": 3}, 96 * GIB).weights == 20 * GIB


def test_no_partition_has_a_lighter_fullest_stage():
    chance = random.Random(0)
    for _ in range(100):
        layers = [chance.randrange(1, 50) for _ in range(chance.randrange(4, 10))]
        plan = PLAN | {"layer_bytes": layers, "embedding_bytes": 9, "draft_bytes_per_rank": 20}
        plan["gpu_bytes_per_rank"] = sum(layers) + 40
        flags = {"pipeline-parallel-size": (count := chance.randrange(2, 5))}
        others = [
            [b - a for a, b in pairwise([0, *cuts, len(layers)])]
            for cuts in combinations(range(1, len(layers)), count - 1)
        ]
        ours, *fullest = (max(stages.stages(plan, flags, each)).weights for each in [None, *others])
        assert ours == min(fullest)
        assert sum(each.layers for each in stages.stages(plan, flags)) == len(layers)


def test_the_users_own_partition_is_checked():
    def chosen(typed):
        own = {"vllm_service_environment": {stages.PARTITION: typed}}
        return spec_for(vllm_service_flags={"pp": 2}, **own).model.partition

    assert chosen("40, 38") == [40, 38]
    with pytest.raises(Refusal, match="must have 2 numbers"):
        chosen("26,26,26")
    with pytest.raises(Refusal, match="add up to the model's 78 layers"):
        fit.check_fit(PLAN, {"pipeline-parallel-size": 2}, 96 * GIB, chosen("40,40"))
