"""Whether a model can be served, and what it takes, from its configuration and headers alone."""

from __future__ import annotations

import json
import os
import re
import subprocess
from pathlib import Path

from ..common.records import Record
from ..common.refusal import Refusal
from ..gguf.header import MAX_HEADER_BYTES, CutShort, parse_header, refuse_stand_in
from .fit import cache_shape

SAFETENSORS_INDEX = "model.safetensors.index.json"
LAYER = re.compile(r"\b(?:layers|h|blocks)\.(\d+)\.")


def header_bytes(start: bytes, name: str) -> int:
    """Where the header of a weights file ends. Raises CutShort if `start` does not hold it all."""
    if name.endswith(".gguf"):
        return parse_header(start, name).end
    refuse_stand_in(start[:256], name)
    end = 8 + int.from_bytes(start[:8], "little")
    if end > MAX_HEADER_BYTES:
        raise Refusal(f"{name} is not safetensors: its header claims the absurd size {end}.")
    if end > len(start):
        raise CutShort(f"{name} is truncated inside its header. Download it again.")
    return end


def read_json(path: Path) -> Record:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise Refusal(f"The model's {path.name} is not a JSON object: {error}.") from error


def plan_gguf(folder: Path, python: str, plugin_path: str | None, ranks: int) -> Record:
    """Ask the loader itself."""
    command = [python, "-m", "sparse_backend.weights.plan", str(folder)]
    result = subprocess.run(
        [*command, "--tensor-parallel-size", str(ranks)],
        env={**os.environ, "PYTHONPATH": plugin_path or "", "PYTHONDONTWRITEBYTECODE": "1"},
        cwd="/",
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise Refusal(f"The loader cannot serve this model: {result.stderr.strip()[-2000:]}")
    plan = dict(json.loads(result.stdout.splitlines()[-1]))
    plan["cache"] = cache_shape(
        read_json(folder / "config.json"), ranks, len(plan["indexer_layers"])
    )
    return plan


def plan_safetensors(folder: Path, weights: list[str], ranks: int) -> Record:
    """vLLM's own loader reads these, so the plan is arithmetic on the headers."""
    config = read_json(folder / "config.json")
    config = config.get("text_config", config)
    tensors = {name: _safetensors_sizes(folder / name) for name in weights}
    if (folder / SAFETENSORS_INDEX).exists():
        for tensor, name in read_json(folder / SAFETENSORS_INDEX).get("weight_map", {}).items():
            if tensor not in tensors.get(name, {}):
                raise Refusal(f"{name} is missing, or lacks {tensor}, which the index puts in it.")
    layers, heads = config.get("num_hidden_layers", 0), config.get("num_attention_heads", ranks)
    if heads % ranks:
        raise Refusal(
            f"The model's {heads} attention heads cannot be shared among {ranks} GPUs. "
            f"Choose a tensor-parallel-size that divides {heads}."
        )
    sizes = {name: size for file in tensors.values() for name, size in file.items()}
    draft = {name for name in sizes if name.startswith(f"model.layers.{layers}.")}
    layer_bytes, indexers = [0] * layers, []
    for name, size in sizes.items():
        if (found := LAYER.search(name)) and (layer := int(found[1])) < layers:
            layer_bytes[layer] += size // ranks
            indexers += [layer] * name.endswith(".indexer.wk.weight")
    if "indexer_types" in config:  # a layer that shares its top-k may have an indexer's weights
        indexers = [layer for layer, kind in enumerate(config["indexer_types"]) if kind == "full"]
    return {
        "gpu_bytes_per_rank": sum(sizes.values()) // ranks,
        "draft_bytes_per_rank": sum(sizes[name] for name in draft) // ranks,
        "embedding_bytes": sizes.get("model.embed_tokens.weight", 0) // ranks,
        "layer_bytes": layer_bytes if all(layer_bytes) else [],
        "indexer_layers": sorted(indexers),
        "cache": cache_shape(config, ranks, len(indexers)),
        "has_mtp": bool(config.get("num_nextn_predict_layers") and draft),
    }


def _safetensors_sizes(path: Path) -> dict[str, int]:
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        try:
            entries = json.loads(file.read(size))
            entries.pop("__metadata__", None)
            spans = {name: entry["data_offsets"] for name, entry in entries.items()}
            expected = 8 + size + max((end for _, end in spans.values()), default=0)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Refusal(f"{path.name} has a damaged header. Download it again.") from error
    if path.stat().st_size < expected:
        raise Refusal(
            f"{path.name} is truncated: it has {path.stat().st_size} bytes and its header "
            f"describes {expected}. Download it again."
        )
    return {name: end - start for name, (start, end) in spans.items()}
