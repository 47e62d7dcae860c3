"""GLM-5's real shapes against the RTX PRO 6000's limits. No GPU runs: a stand-in describes it."""

from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import humming.device
import pytest
import torch
from humming.kernel.humming import HummingKernel

from devtools import configs
from devtools.synthetic import write_model
from sparse_backend.gguf.affine import AFFINE_TYPES
from sparse_backend.gguf.blocks import Quant
from sparse_backend.gguf.plan import Plan
from sparse_backend.kernels import device
from sparse_backend.kernels.device import RTX_PRO_6000, cross_compile
from sparse_backend.matrices.humming_kernels import Kernels, kernels_for
from sparse_backend.matrices.precompile import compile_triton_kernels, precompile, products

STAND_IN = SimpleNamespace(
    index=0,
    name="stand-in for an RTX PRO 6000",
    is_ppu=False,
    sm_version=120,
    sm_major=12,
    sm_minor=0,
    sm_count=RTX_PRO_6000.multiprocessors,
    sm_clock_khz=2_600_000,
    max_threads_per_block=1024,
    max_threads_per_sm=1536,
    max_registers_per_sm=65536,
    default_smem_size=48 << 10,
    max_smem_size=RTX_PRO_6000.shared_bytes,
    max_smem_size_kb=RTX_PRO_6000.shared_bytes / 1024,
    l1_cache_size=128 << 10,
    l1_cache_size_kb=128,
    l2_cache_size=128 << 20,
    l2_cache_size_mb=128,
    memory_bandwidth_gbps=1792,
    memory_clock_khz=14_001_000,
    memory_bus_width=512,
    tensorcore_tops={"float16": 500, "bfloat16": 500, "int8": 1000, "float8e4m3": 1000},
)
ONE_OF_EACH_FORM = {(t.bits, t.group, t.has_minimum): q for q, t in reversed(AFFINE_TYPES.items())}
compile_humming_kernel = HummingKernel.prepare


@pytest.fixture
def sm_120(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("Humming would mix the stand-in up with the real GPU")
    extension = SimpleNamespace(_DeviceInfo=lambda index: STAND_IN)
    monkeypatch.setattr(humming.device, "_get_device_info_extension", lambda: extension)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "_exchange_device", lambda index: index)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", lambda index: index)
    monkeypatch.setattr(HummingKernel, "register_kernel", lambda kernel: None)
    monkeypatch.setattr(HummingKernel, "prepare", lambda kernel: None)


@pytest.fixture(scope="module")
def glm_5(tmp_path_factory):
    """The plan at a tensor-parallel size. Every kind of layer is among these two and MTP's."""
    folder = tmp_path_factory.mktemp("glm-5")
    config = configs.glm_5(num_hidden_layers=2, first_k_dense_replace=1)
    (path,) = write_model(folder, config, mtp=True, empty=True)
    yield lambda ranks: Plan.checked(folder, config, ranks)
    path.unlink()


def checked_kernels(quant, shape):
    """Humming's constructor refuses settings that do not fit the shape or the GPU."""
    kernels = kernels_for(quant, shape)
    edges = [edge for low, high, _ in kernels.tuning for edge in (low, high)]
    assert edges[0] == 0
    assert edges[1:-1:2] == edges[2::2]
    assert edges[-1] >= 2**24
    layer, compute, _ = HummingKernel._resolve_configs(**kernels.arguments)
    return [
        HummingKernel(**layer, **compute, **{k: v for k, v in tuning.items() if k != "num_sms"})
        for _, _, tuning in kernels.tuning
    ]


@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
def test_humming_has_kernels_for_every_shape(sm_120, glm_5, ranks):
    shapes = {shape for layer in products(glm_5(ranks)).values() for _, shape in layer}
    # The parts of a fused layer run apart when their types differ.
    fused = [w for w in glm_5(ranks).weights if w.target.endswith(("qkv_a_proj", "gate_up_proj"))]
    shapes |= {part.shape for weight in fused for part in glm_5(ranks).slices(weight, 0)}
    assert (154880 // ranks, 6144) in shapes
    for shape in shapes:
        for quant in ONE_OF_EACH_FORM.values():
            for kernel in checked_kernels(quant, shape):
                assert kernel.estimated_smem_size <= RTX_PRO_6000.shared_bytes, (quant, shape)
                assert not kernel.use_tma_bzp or kernel.block_shape[1] <= 256


@pytest.mark.parametrize(
    ("quant", "shape"),
    [
        (Quant.Q4_K, (256, 512, 6144)),
        (Quant.Q5_K, (256, 6144, 256)),
        (Quant.Q6_K, (19360, 6144)),
        (Quant.Q8_0, (2624, 6144)),
    ],
    ids=str,
)
def test_humming_compiles(sm_120, quant, shape):
    kernel = checked_kernels(quant, shape)[0]
    compile_humming_kernel(kernel)
    assert kernel.sm_version_str == "120a"

    assert Path(kernel.kernel_filename).read_bytes().startswith(b"\x7fELF")


def test_staging_compiles_for_the_host_s_gpu(sm_120, glm_5, monkeypatch):
    monkeypatch.setattr(device, "_installed_gpu", lambda _: RTX_PRO_6000)
    monkeypatch.setattr(Kernels, "compile", humming_compiles := mock.Mock())
    compiled = []

    @contextmanager
    def recording(gpu):
        with cross_compile(gpu) as kernels:
            yield
        compiled.extend(kernels)

    precompile(glm_5(8), recording)
    assert {kernel.metadata.target.arch for kernel in compiled} == {120}
    assert humming_compiles.call_count == len({*chain(*products(glm_5(8)).values())})


@pytest.mark.parametrize("ranks", [8, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 4))])
def test_our_kernels_compile_and_fit(glm_5, ranks):
    with cross_compile(RTX_PRO_6000) as kernels:
        compile_triton_kernels(glm_5(ranks))
    names = {kernel.name for kernel in kernels}
    assert {
        "_linear_kernel",
        "_gate_up_kernel",
        "_down_kernel",
        "_summed_down_kernel",
        "_choose_kernel",
    } <= names
    assert max(kernel.metadata.shared for kernel in kernels) <= RTX_PRO_6000.shared_bytes
