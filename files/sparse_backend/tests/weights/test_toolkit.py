"""Which compilers build the kernels."""

import json

import pytest
import triton
from humming.utils import cuda

from sparse_backend.patches.named_toolkit import only_cuda_home


@pytest.fixture
def toolkits(tmp_path, monkeypatch):
    for version in ("13.3", "13.5"):
        folder = tmp_path / f"cuda-{version}"
        folder.mkdir()
        (folder / "version.json").write_text(json.dumps({"cuda": {"version": version}}))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path / "cuda-13.5"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda-13.3"))
    stock = cuda.find_all_cuda_paths
    while hasattr(stock, "__wrapped__"):  # past the patch and the cache
        stock = stock.__wrapped__
    monkeypatch.setattr(cuda, "find_all_cuda_paths", stock)
    return stock


def test_humming_takes_the_named_toolkit_and_not_the_highest(toolkits, monkeypatch, tmp_path):
    assert cuda.filter_cuda_paths(13)["minor"] == 5
    monkeypatch.setattr(cuda, "find_all_cuda_paths", only_cuda_home(toolkits))
    assert cuda.filter_cuda_paths(13)["path"] == str(tmp_path / "cuda-13.3")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "removed"))
    with pytest.raises(RuntimeError, match="where no toolkit is"):
        cuda.filter_cuda_paths(13)


@pytest.mark.skipif(triton.__version__ < "3.8", reason="not the deployments' Triton")
def test_tritons_own_assembler_for_blackwell_is_past_the_known_miscompile():
    assert tuple(map(int, triton.knobs.nvidia.ptxas_blackwell.version.split("."))) >= (13, 3)
