"""`--load-format glm_gguf`: fill vLLM's GLM-5 with this rank's slices of a GGUF."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn
from vllm.config import ModelConfig, VllmConfig
from vllm.distributed import get_tp_group
from vllm.logger import init_logger
from vllm.model_executor.layers.vocab_parallel_embedding import VocabParallelEmbedding
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.models.utils import is_pp_missing_parameter

from sparse_backend.errors import ModelError, refuse
from sparse_backend.gguf import architecture
from sparse_backend.gguf.architecture import Role, Weight
from sparse_backend.gguf.blocks import Blocks
from sparse_backend.gguf.plan import Plan
from sparse_backend.gguf.slices import SliceReader
from sparse_backend.layers.experts import MixtureOfExperts, Projection
from sparse_backend.layers.linear import GGUFLinearMethod
from sparse_backend.matrices.build import build_matrix
from sparse_backend.support import refuse_unsupported

logger = init_logger(f"vllm.{__name__}")  # vLLM configures only the loggers under its name
PROGRESS_SECONDS = 5
BORROWED_BY_DRAFT = ("model.embed_tokens.weight", ".shared_head.head")


def checked_plan(vllm_config: VllmConfig) -> Plan:
    """The plan for a server's settings, or an error that names what stands against them."""
    model, parallel = vllm_config.model_config, vllm_config.parallel_config
    refuse_unsupported("gguf", vllm_config)
    plan = Plan.checked(Path(model.model), model.hf_config, parallel.tensor_parallel_size)
    plan.model.check_data_is_present()
    if vllm_config.speculative_config and vllm_config.speculative_config.method == "mtp":
        refuse(
            "Speculative decoding needs the MTP layer, and the GGUF lacks these tensors of it",
            plan.missing(architecture.mtp_weights(plan.config)),
            "Remove --speculative-config, or use a GGUF that has the layer.",
        )
    return plan


class GGUFLoader(BaseModelLoader):
    def download_model(self, model_config: ModelConfig) -> None:
        if not Path(model_config.model).is_dir():
            raise ModelError(f"{model_config.model} is not a folder. Download the model first.")

    def create_model(
        self, vllm_config: VllmConfig, model_config: ModelConfig, prefix: str = ""
    ) -> nn.Module:
        self._plan = checked_plan(vllm_config)
        self._is_draft = model_config.runner_type == "draft"
        self._ranks_on_host = vllm_config.parallel_config.local_world_size
        # GLM-5 needs it, transformers leaves it out of config.json, and vLLM defaults to false.
        for config in (model_config, vllm_config.model_config):
            config.hf_config.indexer_rope_interleave = True
        return super().create_model(vllm_config, model_config, prefix)

    @torch.no_grad()
    def load_weights(self, model: nn.Module, model_config: ModelConfig) -> None:
        config, group = self._plan.config, get_tp_group()
        layers = (
            [architecture.mtp_weights(config)]
            if self._is_draft
            else architecture.model_weights(config)
        )
        layers = [
            [w for w in layer if not is_pp_missing_parameter(f"{w.target}.", model)]
            for layer in layers
        ]
        weights = [weight for layer in layers for weight in layer]
        self._check_covered(model, weights)
        reader = SliceReader(next(model.parameters()).device, self._ranks_on_host)
        if reader.device.type == "cuda":
            from sparse_backend.matrices.precompile import precompile  # imports CUDA libraries

            precompile(self._plan)
        progress = _Progress(sum(self._bytes(weight) for weight in weights))
        for layer in layers:
            # Ranks share pages of the file. In step, one's read is in the page cache for the rest.
            group.barrier()
            for weight in layer:
                self._fill(model, weight, reader, cast(torch.dtype, model_config.dtype))
                progress.advance(self._bytes(weight))
        if reader.device.type == "cuda":
            _warm_up(model)

    def _bytes(self, weight: Weight) -> int:
        return sum(part.nbytes for part in self._plan.slices(weight, rank=0))

    def _check_covered(self, model: nn.Module, weights: list[Weight]) -> None:
        needed = {name for name, _ in model.named_parameters()} | {
            name
            for name, module in model.named_modules()
            if isinstance(module, Projection) or _is_linear(module)
        }
        if self._is_draft:
            needed = {name for name in needed if not name.endswith(BORROWED_BY_DRAFT)}
        planned = {weight.target for weight in weights}
        refuse(
            f"vLLM's {type(model).__name__} is not the model that this loader knows",
            [f"no tensor fills {name}" for name in sorted(needed - planned)]
            + [f"it has no {name}" for name in sorted(planned - needed)],
            "Install the vLLM release that sparse-backend requires.",
        )

    def _fill(
        self, model: nn.Module, weight: Weight, reader: SliceReader, dtype: torch.dtype
    ) -> None:
        is_matrix = weight.role is Role.MATRIX
        owner: Any = model.get_submodule(
            weight.target if is_matrix else weight.target.rpartition(".")[0]
        )
        slices = self._plan.slices(weight, get_tp_group().rank_in_group)
        if isinstance(owner, VocabParallelEmbedding):  # vLLM pads the vocabulary, then splits it
            shard = owner.shard_indices
            part = replace(
                slices[0], start=shard.org_vocab_start_index, stop=shard.org_vocab_end_index
            )
            parts = [reader.read(part).padded(owner.num_embeddings_per_partition)]
        else:
            parts = [reader.read(part) for part in slices]
        if is_matrix:
            owner.matrix = build_matrix(parts, dtype)
            if not isinstance(owner, Projection):
                _check_shape(
                    weight, (owner.matrix.rows, parts[0].shape[-1]), owner.quant_method.shape
                )
        else:
            parameter = model.get_parameter(weight.target)
            values = _values(weight, parts, parameter.dtype)
            _check_shape(weight, tuple(values.shape), tuple(parameter.shape))
            parameter.copy_(values)


def _is_linear(module: nn.Module) -> bool:
    return isinstance(getattr(module, "quant_method", None), GGUFLinearMethod)


def _warm_up(model: Any) -> None:
    from sparse_backend.layers.warm_up import warm_up_experts, warm_up_linear

    for name, module in model.named_modules():
        if isinstance(module, MixtureOfExperts):
            warm_up_experts(name, module)
        elif _is_linear(module) and not name.endswith(BORROWED_BY_DRAFT):
            warm_up_linear(name, module.matrix, module.quant_method.shape[1])


def _values(weight: Weight, parts: list[Blocks], dtype: torch.dtype) -> torch.Tensor:
    values = [part.dequantize(dtype) for part in parts]
    if weight.role is Role.KEY_VALUE:
        keys, values_of_heads = values
        return torch.cat([keys.mT, values_of_heads], 1).flatten(0, 1)
    return values[0]


def _check_shape(weight: Weight, loaded: tuple[int, ...], built: tuple[int, ...]) -> None:
    if loaded != built:
        raise ModelError(
            f"vLLM built {weight.target} as {built}, but this rank's slice is {loaded}. "
            "Remove the setting that changes how that layer is split."
        )


class _Progress:
    def __init__(self, total: int) -> None:
        self.total, self.done = total, 0
        self.started = self.reported = time.monotonic()

    def advance(self, size: int) -> None:
        self.done += size
        now = time.monotonic()
        if self.done == self.total or now - self.reported >= PROGRESS_SECONDS:
            self.reported, seconds = now, now - self.started
            logger.info(
                "Loaded %.2f of %.2f GB of GGUF weights in %.1f s (%.2f GB/s)",
                self.done / 1e9, self.total / 1e9, seconds, self.done / 1e9 / seconds,
            )  # fmt: skip
