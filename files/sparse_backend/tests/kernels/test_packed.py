import pytest
import torch

from sparse_backend.kernels import expert_steps
from sparse_backend.kernels.device import B200, H100, RTX_PRO_6000
from sparse_backend.kernels.packed import experts, linear
from sparse_backend.kernels.packed.dequantize import dequantize, dequantize_reference
from sparse_backend.kernels.packed.layout import pack_reference, pieces
from sparse_backend.kernels.packed.tiling import Tiling

# Bits, group and zero points: each width, and each kind of scale table.
FORMS = [
    (2, 16, True),
    (3, 16, False),
    (4, 32, True),
    (5, 32, True),
    (6, 16, False),
    (8, 32, False),
]
TILINGS = [
    Tiling(2, 2, 2, warps=4, depth=2),
    Tiling(4, 4, 4, warps=8, depth=4),
    Tiling(8, 4, 4, warps=8, depth=2, staged=True),
    Tiling(8, 8, 8, warps=4, depth=4, staged=True),
    Tiling(16, 8, 8, warps=8, depth=2, staged=True),
    Tiling(8, 16, 8, warps=2, depth=4),
]
ROUNDING = 0.005  # of the weights and of the result, to bf16


def random_matrix(form, device, *shape):
    """A packed matrix, and its values in float64."""
    bits, group, has_zeros = form
    integers = torch.randint(2**bits, shape, device=device)
    table = (*shape[:-1], shape[-1] // group)
    scales = (torch.randn(table, device=device) / 2**bits / shape[-1] ** 0.5 * 4).bfloat16()
    zeros = (torch.rand(table, device=device) * 2**bits).bfloat16() if has_zeros else None
    centre = zeros.repeat_interleave(group, -1) if has_zeros else 2 ** (bits - 1)
    values = (integers.double() - centre) * scales.repeat_interleave(group, -1)
    return pack_reference(integers, scales, zeros, bits), values


def relative_error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_a_lane_s_values_fill_its_words_once(bits):
    used = [
        32 * piece.word + piece.position + bit
        for value in range(32)
        for piece in pieces(bits, value)
        for bit in range(piece.width)
    ]
    assert sorted(used) == list(range(32 * bits))


@pytest.mark.parametrize(
    ("form", "tiling"),
    [
        *zip(FORMS, TILINGS, strict=True),
        *zip(FORMS, TILINGS[3:] + TILINGS[:3], strict=True),
    ],
    ids=str,
)
def test_linear(device, form, tiling):
    matrix, values = random_matrix(form, device, 1, 128, 1120)  # the last round is ragged
    x = torch.randn(tiling.tokens + 1, 1120, device=device).bfloat16()
    x[0] = torch.nan  # as a CUDA graph's padding may be
    found = linear.linear(x, matrix._replace(rows=61), tiling)
    assert relative_error(found[1:], x[1:].double() @ values[0, :61].T) < ROUNDING
    reference = linear.linear_reference(x, matrix._replace(rows=61))
    assert relative_error(found[1:].float(), reference[1:].float()) < ROUNDING
    assert torch.equal(found[1:], linear.linear(x, matrix._replace(rows=61), tiling)[1:])


@pytest.mark.parametrize("gpu", [RTX_PRO_6000, B200, H100], ids=lambda gpu: gpu.capability)
@pytest.mark.parametrize("rows", [2048, 2624, 4096, 6144, 19360])
def test_linear_plans_keep_most_multiprocessors_busy(gpu, rows):
    for tokens in linear.BATCHES:
        tiling = linear.plan(tokens, rows, 8, gpu)
        programs = -(-tokens // tiling.tokens) * rows / (8 * tiling.strips)
        assert programs > gpu.multiprocessors / 3


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_dequantize(device, form):
    matrix, values = random_matrix(form, device, 1, 64, 96)
    assert relative_error(dequantize(matrix), values[0]) < ROUNDING
    assert relative_error(dequantize_reference(matrix), values[0]) < ROUNDING


@pytest.mark.parametrize(("tokens", "top_k"), [(1, 2), (3, 4), (2, 3), (9, 2), (17, 2)])
def test_experts(device, tokens, top_k, monkeypatch):
    monkeypatch.setattr(experts, "BATCHES", (4, 16, 256))  # so that these cases reach every plan
    hidden, width, count = 128, 64, 5
    shapes = [
        (count, 2 * width, hidden),
        (1, 2 * width, hidden),
        (count, hidden, width),
        (1, hidden, width),
    ]
    forms = [FORMS[2], FORMS[5], FORMS[3], FORMS[4]]
    packed, values = zip(
        *(random_matrix(f, device, *s) for f, s in zip(forms, shapes, strict=True)), strict=True
    )
    x = torch.randn(tokens, hidden, device=device).bfloat16()
    weights, ids = torch.rand(tokens, count, device=device).topk(top_k)
    found = experts.experts(x, ids.int(), weights, packed[:2], packed[2:])

    def mlp(gate_up, down):
        return expert_steps.activate_reference(x.double() @ gate_up.mT, None) @ down.mT

    outputs = mlp(values[0], values[2])[ids, torch.arange(tokens)[:, None]]
    expected = (outputs * weights[..., None]).sum(1) + mlp(values[1], values[3])[0]
    for token in range(tokens):
        assert relative_error(found[token], expected[token]) < 2 * ROUNDING
    reference = experts.experts_reference(x, ids, weights, packed[:2], packed[2:])
    assert relative_error(reference, expected) < ROUNDING
