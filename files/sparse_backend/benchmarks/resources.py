"""Shared memory, registers and spills of each kernel on sm_120: `python -m benchmarks.resources`.

It needs no GPU.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import triton

from devtools import configs
from devtools.synthetic import write_model
from sparse_backend.gguf.plan import Plan
from sparse_backend.kernels.cache import Layout
from sparse_backend.kernels.device import RTX_PRO_6000, cross_compile
from sparse_backend.kernels.variants import ModelShape, call_every_variant
from sparse_backend.matrices.precompile import compile_triton_kernels


def registers_and_spills(kernel: Any) -> tuple[int, int]:
    """For each thread; spills in bytes."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
    return int(registers), int(stack)


def glm_5_on_eight_gpus() -> Plan:
    config = configs.glm_5(num_hidden_layers=2, first_k_dense_replace=1)
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), config, empty=True)
        return Plan.checked(Path(folder), config, 8)


def main() -> None:
    with cross_compile(RTX_PRO_6000) as kernels:
        for layout in Layout:
            for heads in (8, 16, 64):
                call_every_variant(ModelShape(heads, layout), RTX_PRO_6000)
        compile_triton_kernels(glm_5_on_eight_gpus())
    print(f"Triton {triton.__version__}\nkernel                 shared  registers  spilled")
    for kernel in sorted(kernels, key=lambda kernel: kernel.name):
        registers, spilled = registers_and_spills(kernel)
        names = kernel.src.fn.arg_names
        constants = [f"{names[i[0]]}={v}" for i, v in kernel.src.constants.items() if v is not None]
        usage = f"{kernel.metadata.shared:>7} {registers:>10} {spilled:>8}"
        print(f"{kernel.name:<21} {usage} ", *constants)


if __name__ == "__main__":
    main()
