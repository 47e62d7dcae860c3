"""Which slices of which tensors a rank loads, checked from the GGUF headers alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import GGML_QUANT_SIZES

from sparse_backend.errors import refuse
from sparse_backend.gguf import architecture
from sparse_backend.gguf.affine import AFFINE_TYPES
from sparse_backend.gguf.architecture import COLUMNS, Config, Role, Source, Weight
from sparse_backend.gguf.blocks import CODEBOOK_TYPES, READABLE_TYPES
from sparse_backend.gguf.file import FETCH_AGAIN, GGUFModel, open_model
from sparse_backend.gguf.slices import Slice

COLUMN_MULTIPLE = 128  # the depth of the matrix kernels' tiles
BF16_BYTES = 2


def _sources(weights: Iterable[Weight]) -> list[Source]:
    return [source for weight in weights for source in weight.sources]


@dataclass(frozen=True)
class Plan:
    config: Config
    model: GGUFModel
    ranks: int

    @classmethod
    def checked(cls, folder: Path, config: Config, ranks: int) -> "Plan":
        plan = cls(config, open_model(folder), ranks)
        architecture.check_config(config, plan.model.metadata)
        plan._check_tensors()
        plan._check_splits()
        return plan

    @property
    def weights(self) -> list[Weight]:
        """All that this file can fill: the model's weights, and the draft model's if whole."""
        weights = [weight for layer in architecture.model_weights(self.config) for weight in layer]
        return weights + (architecture.mtp_weights(self.config) if self.has_mtp else [])

    @property
    def has_mtp(self) -> bool:
        return not self.missing(architecture.mtp_weights(self.config))

    def missing(self, weights: list[Weight]) -> list[str]:
        return [s.name for s in _sources(weights) if s.name not in self.model.tensors]

    def slices(self, weight: Weight, rank: int) -> list[Slice]:
        return [
            Slice.of_rank(self.model.tensors[source.name], source.split, rank, self.ranks)
            for source in weight.sources
        ]

    def gpu_bytes_per_rank(self, weights: list[Weight] | None = None) -> int:
        return sum(
            _gpu_bytes(part, weight.role)
            for weight in (self.weights if weights is None else weights)
            for part in self.slices(weight, rank=0)
        )

    def summary(self) -> dict[str, Any]:
        """What the model store needs to know whether it fits."""
        draft = architecture.mtp_weights(self.config) if self.has_mtp else []
        embedding, *layers, _ = architecture.model_weights(self.config)
        kinds = self.config.indexer_types
        return {
            "gpu_bytes_per_rank": self.gpu_bytes_per_rank(),
            "draft_bytes_per_rank": self.gpu_bytes_per_rank(draft),
            "embedding_bytes": self.gpu_bytes_per_rank(embedding),
            "layer_bytes": [self.gpu_bytes_per_rank(layer) for layer in layers],
            "indexer_layers": [layer for layer, kind in enumerate(kinds) if kind == "full"],
            "has_mtp": self.has_mtp,
        }

    def _check_tensors(self) -> None:
        weights, tensors = self.weights, self.model.tensors
        problems = [f"{name} is missing" for name in self.missing(weights)]
        known = {s.name for s in _sources(weights + architecture.mtp_weights(self.config))}
        surplus = tensors.keys() - known - architecture.harmless_extras(self.config)
        problems += [f"{name} has no place in the model" for name in sorted(surplus)]
        for source in _sources(weights):
            if not (tensor := tensors.get(source.name)):
                continue
            if tensor.shape != source.shape:
                problems.append(f"{source.name} has shape {tensor.shape}, not {source.shape}")
            if tensor.type not in READABLE_TYPES:
                problems.append(f"{source.name} has type {tensor.type.name}, which is no weight's")
        refuse(
            "The GGUF's tensors do not match config.json",
            problems,
            f"Check that both are of the same model. If they are, it is damaged. {FETCH_AGAIN}",
        )

    def _check_splits(self) -> None:
        problems = []
        if self.config.num_attention_heads % self.ranks:
            problems.append(f"there are {self.config.num_attention_heads} attention heads")
        for source in _sources(self.weights):
            # Rows split wherever heads and columns do, but for the vocabulary, which vLLM pads.
            quant, columns = self.model.tensors[source.name].type, source.shape[-1]
            unit = max(GGML_QUANT_SIZES[quant][0], COLUMN_MULTIPLE)
            if source.split == COLUMNS and columns % (unit * self.ranks):
                problems.append(
                    f"{source.name} ({quant.name}) has {columns} columns, in blocks of {unit}"
                )
        refuse(
            f"The model cannot be split evenly {self.ranks} ways",
            problems,
            "Choose a smaller tensor-parallel-size, and use pipeline-parallel-size for more GPUs.",
        )


def _gpu_bytes(part: Slice, role: Role) -> int:
    quant, values = part.tensor.type, math.prod(part.shape)
    if role is Role.MATRIX and quant in AFFINE_TYPES:
        return int(values * AFFINE_TYPES[quant].repacked_bits / 8)
    if role is Role.MATRIX and quant in CODEBOOK_TYPES:
        return part.nbytes
    return values * BF16_BYTES
