"""The store's fit check beside what vLLM reports, with all 78 layers of one rank on the GPU."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from devtools import configs
from devtools.gpu_check.claims import Claim, default_profile_flags
from devtools.server import rendered, serving, stage
from devtools.synthetic import write_model
from plugins.module_utils.store.fit import Fit
from plugins.module_utils.store.plan import plan_gguf

LARGEST_DIFFERENCE = 0.05
CONFIG = configs.one_rank(78, first_k_dense_replace=3)
REFERENCE_BYTES = 97_887 << 20  # an RTX PRO 6000
SHORT_CONTEXT = {"max-model-len": 65_536}  # what an 80 GB card holds beside these weights
CACHE_TYPES = ("auto", "fp8", "fp8_ds_mla")


def nvidia_smi(field: str) -> int:
    query = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def check(folder: Path) -> Iterator[Claim]:
    """A larger card is filled down to the reference's size, or 5% would be too easy to meet."""
    total = nvidia_smi("memory.total")
    ballast = torch.empty(max(total - REFERENCE_BYTES, 1), dtype=torch.uint8, device="cuda")
    gpu_bytes = total - nvidia_smi("memory.used")
    model = folder / "gguf"
    write_model(model, CONFIG, mtp=True)
    plan = plan_gguf(model, sys.executable, os.environ.get("PYTHONPATH"), 1)
    print(f"{gpu_bytes >> 20} MiB of the GPU are left for vLLM", flush=True)
    for cache_type in CACHE_TYPES:
        changes = {"tensor-parallel-size": 1} | (SHORT_CONTEXT if total < REFERENCE_BYTES else {})
        flags = default_profile_flags() | changes | {"kv-cache-dtype": cache_type}
        settings = rendered(model, "gpu", flags, has_mtp=True)
        stage(settings)
        with serving(settings, folder / f"{cache_type}.log") as server:
            sizes = re.findall(r"KV cache size: ([\d,]+) tokens", server.log.read_text())
        reported, ours = int(sizes[-1].replace(",", "")), Fit.of(plan, flags, gpu_bytes).tokens
        yield (
            abs(ours / reported - 1) <= LARGEST_DIFFERENCE,
            f"{cache_type}: {ours:,} foreseen, {reported:,} held, {ours / reported - 1:+.1%}",
        )
    shutil.rmtree(model)
    del ballast
    torch.cuda.empty_cache()
