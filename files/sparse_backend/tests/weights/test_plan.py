import json
import sys

import gguf
import pytest

from devtools import configs, synthetic
from devtools.synthetic import mixed_types, write_model
from sparse_backend.errors import ModelError
from sparse_backend.gguf.blocks import Quant
from sparse_backend.gguf.plan import Plan
from sparse_backend.weights import plan as plan_module

GLM_5_2 = {
    "index_topk_freq": 4,
    "index_skip_topk_offset": 3,
    "rope_parameters": {"rope_type": "default", "rope_theta": 8e6},
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_model(folder, configs.tiny(), mtp=True, empty=True)
    return folder


@pytest.fixture
def write_edited(tmp_path, monkeypatch):
    def write(edit, types=mixed_types):
        shapes = synthetic.tensor_shapes(configs.tiny(), mtp=True)
        edit(shapes)
        monkeypatch.setattr(synthetic, "tensor_shapes", lambda *_: shapes)
        write_model(tmp_path, configs.tiny(), types, mtp=True, empty=True)
        return tmp_path

    return write


@pytest.mark.parametrize(("changes", "indexers"), [({}, 78), (GLM_5_2, 21)], ids=["5", "5.2"])
def test_the_whole_model_is_planned_at_every_size(tmp_path, changes, indexers):
    config = configs.glm_5(**changes)
    paths = write_model(tmp_path, config, mtp=True, shards=11, empty=True)
    assert sum(path.stat().st_size for path in paths) > 400 * 2**30
    for ranks in (1, 2, 4, 8):
        plan = Plan.checked(tmp_path, config, ranks)
        plan.model.check_data_is_present()
        assert plan.has_mtp
        planned = [source.name for weight in plan.weights for source in weight.sources]
        assert len(planned) == len(set(planned)) == len(plan.model.tensors) - 5 * (78 - indexers)
        stored = sum(part.nbytes for w in plan.weights for part in plan.slices(w, ranks - 1))
        assert stored < plan.gpu_bytes_per_rank() < 1.15 * stored
    assert len(plan.summary()["indexer_layers"]) == indexers
    assert 1 / 90 < plan.summary()["draft_bytes_per_rank"] / plan.gpu_bytes_per_rank() < 1 / 60
    for path in paths:
        path.unlink()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.pop("blk.1.ffn_up_exps.weight"), "blk.1.ffn_up_exps.weight is missing"),
        (lambda s: s.pop("output.weight"), "output.weight is missing"),
        (lambda s: s.update({"blk.0.attn_q.bias": (8,)}), "blk.0.attn_q.bias has no place"),
        (
            lambda s: s.update({"blk.0.attn_k_b.weight": (2, 192, 512)}),
            r"attn_k_b.weight has shape \(2, 192, 512\), not \(2, 512, 192\)",
        ),
    ],
)
def test_a_wrong_tensor_is_named(write_edited, edit, message):
    with pytest.raises(ModelError, match=message):
        Plan.checked(write_edited(edit), configs.tiny(), 1)


def test_a_type_that_holds_no_weights_is_named(write_edited):
    folder = write_edited(len, lambda name, _: Quant.I32 if name == "output.weight" else Quant.F32)
    with pytest.raises(ModelError, match=r"output\.weight has type I32"):
        Plan.checked(folder, configs.tiny(), 1)


def test_an_incomplete_mtp_layer_is_left_out(write_edited):
    folder = write_edited(lambda shapes: shapes.pop("blk.2.nextn.enorm.weight"))
    assert not Plan.checked(folder, configs.tiny(), 1).has_mtp


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"index_topk": 256}, "index_topk is 256 in config.json, but .*top_k is 128"),
        ({"routed_scaling_factor": 1.0}, "routed_scaling_factor is 1.0"),
        ({"rms_norm_eps": 1e-6}, "rms_norm_eps"),
        ({"rope_parameters": GLM_5_2["rope_parameters"]}, "rope_theta is 8000000"),
        ({"num_hidden_layers": 5}, "num_hidden_layers is 5"),
        ({"indexer_rope_interleave": False}, "indexer_rope_interleave is False"),
        ({"scoring_func": "softmax"}, "scoring_func is 'softmax'"),
    ],
)
def test_another_model_s_configuration_is_refused(tiny, changes, message):
    with pytest.raises(ModelError, match=message):
        Plan.checked(tiny, configs.tiny(**changes), 1)


def test_another_architecture_is_refused(tmp_path):
    (path,) = write_model(tmp_path, configs.tiny(), empty=True)
    path.write_bytes(path.read_bytes().replace(b"glm-dsa", b"glm4moe"))
    with pytest.raises(ModelError, match="architecture is 'glm4moe'"):
        Plan.checked(tmp_path, configs.tiny(), 1)


def test_a_size_that_would_split_a_block_is_refused(tmp_path):
    config = configs.tiny(num_attention_heads=4)
    write_model(tmp_path, config, empty=True)
    with pytest.raises(ModelError, match=r"ffn_down_exps.weight \(Q5_K\) has 512 columns"):
        Plan.checked(tmp_path, config, 4)


def test_the_vocabulary_need_not_split_evenly(tmp_path):
    config = configs.tiny(vocab_size=301)
    write_model(tmp_path, config, empty=True)
    assert Plan.checked(tmp_path, config, 2).gpu_bytes_per_rank() > 0


def test_the_command_prints_sizes_or_the_reason(tiny, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["plan", str(tiny), "--tensor-parallel-size", "2"])
    plan_module.main()
    assert json.loads(capsys.readouterr().out)["has_mtp"] is True
    sys.argv[-1] = "3"
    with pytest.raises(SystemExit, match="cannot be split evenly 3 ways"):
        plan_module.main()


@pytest.mark.parametrize(
    ("architecture", "message"),
    [("glm5next", "GLM-5.3-Flash"), ("glm5-next", "its safetensors"), ("glm_loop", "GLM-5.4, ")],
)
def test_a_relative_is_refused_by_name(tmp_path, monkeypatch, architecture, message):
    writer = gguf.GGUFWriter(tmp_path / "GLM-5.3-Q4_K_M.gguf", architecture)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    (tmp_path / "config.json").write_text('{"model_type": "unknown to transformers"}')
    monkeypatch.setattr(sys, "argv", ["plan", str(tmp_path)])
    with pytest.raises(SystemExit, match=f"{message}.* profile glm-5.3-q4"):
        plan_module.main()
