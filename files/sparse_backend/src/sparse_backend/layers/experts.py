"""GLM-5's mixture of experts as one layer, from the router to the summed output.

vLLM's own runs the router, the top-k, the experts and the shared expert as a dozen launches. For
the batches of decoding, this one takes four to six.
"""

from typing import Any

import torch
from torch import nn

from sparse_backend.gguf.architecture import Config
from sparse_backend.kernels import expert_steps, routing
from sparse_backend.kernels.packed import experts as packed_experts
from sparse_backend.kernels.packed.layout import Packed
from sparse_backend.matrices.matrix import Matrix, Routes


class Projection(nn.Module):
    matrix: Matrix  # set by the loader


class GatedProjections(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_up_proj = Projection()
        self.down_proj = Projection()


class MixtureOfExperts(nn.Module):
    """Stands where vLLM builds DeepseekV2MoE. Like it, returns this rank's part of the sum."""

    def __init__(self, config: Config, **_vllm_arguments: Any) -> None:
        super().__init__()
        count = config.n_routed_experts
        self.top_k, self.scale = config.num_experts_per_tok, config.routed_scaling_factor
        self.router = nn.Parameter(torch.empty(count, config.hidden_size), requires_grad=False)
        self.router_bias = nn.Parameter(
            torch.empty(count, dtype=torch.float32), requires_grad=False
        )
        self.experts = GatedProjections()
        self.shared_expert = GatedProjections()
        # vLLM's model reads these.
        self.n_routed_experts = self.n_logical_experts = count
        self.n_physical_experts = self.n_local_physical_experts = count
        self.n_shared_experts, self.n_redundant_experts = 1, 0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.contiguous()
        return self.run_experts(x, *self.route(x))

    def route(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        route = routing.route if x.is_cuda else routing.route_reference
        return route(x, self.router, self.router_bias, self.top_k, self.scale)

    def run_experts(
        self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        activate, add_experts = GPU_STEPS if x.is_cuda else CPU_STEPS
        routed, shared = self.experts, self.shared_expert
        if len(x) <= packed_experts.BATCHES[-1]:
            gate_up = _packed(routed.gate_up_proj, shared.gate_up_proj)
            down = _packed(routed.down_proj, shared.down_proj)
            if gate_up and down:
                return packed_experts.experts(x, ids, weights, gate_up, down)
        routes = Routes(ids, self.n_routed_experts)
        hidden = activate(routed.gate_up_proj.matrix.routed(x, routes), weights)
        outputs = routed.down_proj.matrix.routed(hidden, routes).view(len(x), self.top_k, -1)
        shared_hidden = activate(shared.gate_up_proj.matrix.linear(x), None)
        return add_experts(outputs, shared.down_proj.matrix.linear(shared_hidden))


GPU_STEPS = (expert_steps.activate, expert_steps.add_experts)
CPU_STEPS = (expert_steps.activate_reference, expert_steps.add_experts_reference)


def _packed(routed: Projection, shared: Projection) -> tuple[Packed, Packed] | None:
    first, second = routed.matrix.packed, shared.matrix.packed
    is_unpadded = first and first.rows == first.form.padded_rows
    return (first, second) if first and second and is_unpadded else None
