import math

import numpy as np
import pytest
import torch

from devtools import configs
from devtools.random_blocks import dequantize, random_blocks
from devtools.synthetic import write_model
from sparse_backend.gguf import slices
from sparse_backend.gguf.blocks import READABLE_TYPES
from sparse_backend.gguf.file import StoredTensor
from sparse_backend.gguf.plan import Plan
from sparse_backend.gguf.slices import Slice, SliceReader

CPU = torch.device("cpu")


@pytest.mark.parametrize("quant", sorted(READABLE_TYPES), ids=lambda quant: quant.name)
def test_the_ranks_values_rebuild_the_tensor(tmp_path, monkeypatch, quant):
    monkeypatch.setattr(slices, "PIECE_BYTES", 1000)
    rng = np.random.default_rng(int(quant))
    for trial in range(4):
        ranks, axis = int(rng.choice([1, 2, 4, 8])), int(rng.choice([-1, -2, -3]))
        shape = [int(size) for size in rng.integers(1, 4, 3) * [1, 1, 256]]
        shape[axis] *= ranks
        data = random_blocks(quant, tuple(shape), 0.02, rng)
        path, offset = tmp_path / str(trial), 8 * int(rng.integers(9))
        path.write_bytes(bytes(offset) + data.tobytes())
        tensor = StoredTensor("tensor", tuple(shape), quant, path, offset)
        parts = [
            SliceReader(CPU)
            .read(Slice.of_rank(tensor, axis, rank, ranks))
            .dequantize(torch.float32)
            for rank in range(ranks)
        ]
        assert np.array_equal(torch.cat(parts, axis), dequantize(data, quant))


def test_eight_ranks_rebuild_each_tensor_of_glm_5(tmp_path):
    """At the real dimensions, with two experts for the 256, whose axis is never split."""
    config = configs.glm_5(num_hidden_layers=2, first_k_dense_replace=1, n_routed_experts=2)
    (path,) = write_model(tmp_path, config, empty=True)
    plan, reader = Plan.checked(tmp_path, config, 8), SliceReader(CPU)
    file = np.memmap(path, mode="r+")
    noise = np.random.default_rng(0).integers(256, size=1_000_003, dtype=np.uint8)
    for weight in plan.weights:
        for source, *by_rank in zip(
            weight.sources, *(plan.slices(weight, r) for r in range(8)), strict=True
        ):
            tensor = by_rank[0].tensor
            stored = np.resize(noise, tensor.byte_shape)
            file[tensor.offset :][: tensor.nbytes] = stored.ravel()
            parts = [reader.read(part).data.numpy() for part in by_rank]
            if source.split is None:
                assert all(np.array_equal(part, stored) for part in parts), source.name
            else:
                assert np.array_equal(np.concatenate(parts, source.split), stored), source.name
                assert math.prod(by_rank[7].shape) * 8 == math.prod(tensor.shape)
    path.unlink()
