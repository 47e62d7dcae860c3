import shutil

import gguf
import numpy as np
import pytest

from devtools import configs
from devtools.synthetic import write_model
from sparse_backend.errors import ModelError
from sparse_backend.gguf.file import open_model, read_header


@pytest.fixture
def shards(tmp_path):
    return write_model(tmp_path, configs.tiny(), shards=3, empty=True)


def write_small_file(path, **keys):
    writer = gguf.GGUFWriter(path, "glm-dsa")
    writer.add_token_list([f"token {number}" for number in range(20)])
    writer.add_token_types([1] * 2000)
    writer.add_array("nested", [[1, 2], ["a"], [[0.5]]])
    writer.add_array("flags", [True, False])
    for key, value in keys.items():
        writer.add_uint16(key, value)
    writer.add_tensor("only", np.ones((2, 4), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("alignment", [8, 32, 64, 4096])
@pytest.mark.parametrize("count", [1, 3])
def test_agrees_with_the_gguf_package(tmp_path, alignment, count):
    paths = write_model(tmp_path, configs.tiny(), shards=count, alignment=alignment, empty=True)
    expected = {
        t.name: (tuple(t.shape[::-1]), t.tensor_type, path, t.data_offset, t.n_bytes)
        for path in paths
        for t in gguf.GGUFReader(path).tensors
    }
    model = open_model(tmp_path)
    found = {t.name: (t.shape, t.type, t.path, t.offset, t.nbytes) for t in model.tensors.values()}
    assert found == expected
    assert model.metadata["glm-dsa.attention.indexer.top_k"] == 128
    model.check_data_is_present()


@pytest.mark.parametrize("keys", [{}, {"split.count": 0}, {"split.count": 1, "split.no": 0}])
def test_a_whole_file_may_keep_its_split_keys(tmp_path, keys):
    write_small_file(tmp_path / "Whole Model.GGUF", **keys)
    model = open_model(tmp_path)
    assert list(model.tensors) == ["only"]
    assert model.metadata["flags"] == [True, False]


def test_a_missing_shard_is_named(tmp_path, shards):
    shards[1].unlink()
    with pytest.raises(ModelError, match="shard 2 of 3"):
        open_model(tmp_path)


def test_a_repeated_shard_is_refused(tmp_path, shards):
    shutil.copy(shards[1], shards[2])
    with pytest.raises(ModelError, match="more than one model"):
        open_model(tmp_path)


def test_a_whole_file_beside_shards_is_refused(tmp_path, shards):
    write_small_file(tmp_path / "other.gguf")
    with pytest.raises(ModelError, match=r"more than one model.*other\.gguf"):
        open_model(tmp_path)


def test_truncated_data_is_named(tmp_path, shards):
    shards[2].write_bytes(shards[2].read_bytes()[:-100])
    with pytest.raises(ModelError, match=r"(?s)truncated.*00003-of-00003"):
        open_model(tmp_path).check_data_is_present()


@pytest.mark.parametrize("content", [b"", b"<!DOCTYPE html><html>", b"version https://git-lfs"])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "model.gguf").write_bytes(content)
    with pytest.raises(ModelError, match="not a sound GGUF"):
        open_model(tmp_path)


def test_a_damaged_header_is_read_or_refused(tmp_path):
    path = write_small_file(tmp_path / "model.gguf")
    sound, rng, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    outside_long_array = np.r_[:500, len(sound) - 200 : len(sound)]
    for _ in range(1000):
        damaged = sound.copy()
        damaged[rng.choice(outside_long_array, 2)] = rng.integers(256, size=2)
        damaged[: rng.choice([len(sound), rng.integers(len(sound))])].tofile(path)
        try:
            read_header(path)
        except ModelError:
            refused += 1
    assert 500 < refused < 1000
