"""GGUF files written by the gguf package, whole and split, to compare a merge with."""

from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

Tensors = Mapping[str, tuple[np.ndarray, gguf.GGMLQuantizationType]]


def random_tensors(count: int, seed: int = 0, rows: int = 5) -> Tensors:
    """Tensors of every type that the package knows, of sizes that need padding."""
    random, kinds = np.random.default_rng(seed), list(gguf.GGML_QUANT_SIZES)
    kinds.remove(
        gguf.GGMLQuantizationType.Q8_1
    )  # never stored; the package and ggml disagree on it
    tensors = {}
    for number in range(count):
        kind = kinds[random.integers(len(kinds))]
        shape = (random.integers(2, rows + 1), gguf.GGML_QUANT_SIZES[kind][1] * 3)
        tensors[f"blk.{number}.weight"] = (random.integers(1, 256, shape, dtype=np.uint8), kind)
    return tensors


def write_gguf(
    path: Path,
    tensors: Tensors,
    per_shard: int = 0,
    alignment: int | None = None,
    empty_first: bool = False,
    vocabulary: int = 3,
    nested: bool = False,
) -> list[Path]:
    """Write one file, or shards of `per_shard` tensors. Returns their paths."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(
        path, "glm-dsa", split_max_tensors=per_shard, small_first_shard=empty_first
    )
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_token_list([f"tökén {number}" for number in range(vocabulary)])
    writer.add_token_scores([0.5] * vocabulary)
    writer.add_add_bos_token(True)
    if nested:
        writer.add_array("k" * 2000, [[1, 2], ["a"], [[0.5], [True]]])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    paths = writer.format_shard_names(path)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return list(paths)
