"""Every type, through every path of a linear layer and of the experts, on a GPU."""

import numpy as np
import pytest
import torch

from devtools import configs
from devtools.random_blocks import CENTRES, dequantize, random_blocks, set_scales
from sparse_backend.gguf.affine import AFFINE_TYPES
from sparse_backend.gguf.blocks import READABLE_TYPES, Blocks, Quant
from sparse_backend.kernels.routing import route
from sparse_backend.layers.experts import MixtureOfExperts
from sparse_backend.matrices.build import build_matrix
from sparse_backend.matrices.matrix import Routes
from sparse_backend.matrices.repack import repack_reference

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
LARGEST_ERROR = 0.007  # of one product, against float64


def by_name(types):
    return pytest.mark.parametrize("quant", sorted(types), ids=lambda quant: quant.name)


def stored(quant, *shape):
    data = random_blocks(quant, shape, shape[-1] ** -0.5, np.random.default_rng(shape[-2]))
    return on_gpu(quant, data)


def on_gpu(quant, data):
    values = torch.tensor(dequantize(data, quant)).cuda().double()
    return Blocks(quant, torch.from_numpy(data).cuda()), values


def inputs(tokens, columns):
    torch.manual_seed(tokens)
    return torch.randn(tokens, columns, device="cuda").bfloat16()


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@by_name(READABLE_TYPES)
def test_products(quant, record_property):
    blocks, values = stored(quant, 1000, 512)
    matrix, errors = build_matrix([blocks], torch.bfloat16), {}
    for tokens in (1, 3, 7, 30, 100, 512, 1030):
        x = inputs(tokens, 512)
        errors["linear", tokens] = relative_error(matrix.linear(x), x.double() @ values.T)

    blocks, values = stored(quant, 8, 256, 256)
    matrix = build_matrix([blocks], torch.bfloat16)
    for tokens in (3, 100, 8200):  # the last has more routes than a launch grid has rows
        x = inputs(tokens, 256)
        ids = torch.rand(tokens, 8, device="cuda").argsort().int()
        expected = torch.einsum("tk,enk->ten", x.double(), values)[
            torch.arange(tokens)[:, None], ids
        ]
        found = matrix.routed(x, Routes(ids, 8))
        errors["experts", tokens] = relative_error(found, expected.flatten(0, 1))
    record_property("largest_error", max(errors.values()))
    assert all(error <= LARGEST_ERROR for error in errors.values()), errors


@by_name(AFFINE_TYPES)
def test_the_reference_layout_is_humming_s(quant):
    blocks, _ = stored(quant, 8, 256, 256)
    expected = repack_reference(blocks, torch.bfloat16)
    found = build_matrix([blocks], torch.bfloat16).packed
    for ours, hummings in zip(expected.arguments()[0], found.arguments()[0], strict=True):
        assert torch.equal(ours, hummings)


@pytest.mark.parametrize("scale", [0, 2.0**-24, -(2.0**-24), -0.001])
@by_name([Quant.Q4_1, Quant.Q4_K, Quant.Q5_K, Quant.Q6_K, Quant.Q8_0])
def test_zero_tiny_and_negative_scales(quant, scale):
    data = stored(quant, 1000, 512)[0].data.cpu().numpy()
    blocks = data.reshape(-1, data.shape[1] // (512 // (256 if "K" in quant.name else 32)))
    set_scales(blocks, quant, np.full(len(blocks), scale))  # the minimums stay
    blocks, values = on_gpu(quant, data)
    matrix = build_matrix([blocks], torch.bfloat16)
    for tokens in (2, 100, 1030):
        x = inputs(tokens, 512)
        if scale == 0 and quant not in CENTRES:
            assert not matrix.linear(x).any()
        else:
            assert relative_error(matrix.linear(x), x.double() @ values.T) <= LARGEST_ERROR


@pytest.mark.parametrize(
    "types",
    ["Q4_K Q4_K Q5_K Q8_0", "Q2_K Q2_K Q3_K Q6_K", "Q4_K Q5_K IQ4_XS BF16"],
)
def test_mixture_of_experts(types):
    gate, up, down, shared = (Quant[name] for name in types.split())
    with torch.device("cuda"):
        layer = MixtureOfExperts(
            configs.tiny(hidden_size=768, n_routed_experts=16, num_experts_per_tok=8)
        )
    layer.router.data = inputs(16, 768) / 768**0.5
    layer.router_bias.data.normal_(0, 0.1)
    values = []
    for module, quants, experts in [
        (layer.experts, (gate, up, down), (16,)),
        (layer.shared_expert, (shared,) * 3, ()),
    ]:
        gates, ups = stored(quants[0], *experts, 256, 768), stored(quants[1], *experts, 256, 768)
        ups = Blocks(ups[0].type, ups[0].data.flip(-2)), ups[1].flip(-2)
        downs = stored(quants[2], *experts, 768, 256)
        module.gate_up_proj.matrix = build_matrix([gates[0], ups[0]], torch.bfloat16)
        module.down_proj.matrix = build_matrix([downs[0]], torch.bfloat16)
        values.append((gates[1], ups[1], downs[1]))

    def mlp(x, gate, up, down):
        return (torch.nn.functional.silu(x @ gate.mT) * (x @ up.mT)) @ down.mT

    for tokens in (1, 2, 5, 33, 256, 300):
        x = inputs(tokens, 768)
        layer(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            found = layer(x)
        x.normal_()
        graph.replay()
        ids, weights = route(x, layer.router, layer.router_bias, 8, layer.scale)
        outputs = mlp(x.double(), *values[0])[ids, torch.arange(tokens)[:, None]]
        expected = (outputs * weights[..., None]).sum(1) + mlp(x.double(), *values[1])
        assert relative_error(found, expected) < 2 * LARGEST_ERROR, tokens  # three products deep
