"""Make a GGUF as publishers do, with llama.cpp's own converter, quantizer and splitter."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from transformers import GlmMoeDsaConfig

from devtools.checkpoint import write_checkpoint
from devtools.server import PROJECT

CONVERTER = PROJECT / ".tools/llama-converter"
# The converter knows a tokenizer by a hash of its output, and ours is made up.
CONVERT = """
import convert_hf_to_gguf, conversion.base
conversion.base.TextModel.get_vocab_base_pre = lambda *_: "glm4"
convert_hf_to_gguf.main()
"""
# Different types inside two fused layers, and one type that is not affine.
OTHER_TYPES = ("attn_kv_a_mqa=q8_0", "ffn_up_exps=q5_k", "attn_output=iq4_xs")


def convert(checkpoint: Path, gguf: Path) -> None:
    """Without rounding: every tensor stays float32."""
    if not CONVERTER.exists():
        raise FileNotFoundError(f"{CONVERTER} is missing. scripts/test installs it.")
    command = (sys.executable, "-c", CONVERT, checkpoint, "--outtype", "f32", "--outfile", gguf)
    _run(*command, folder=CONVERTER)


def write_converted_model(folder: Path, config: GlmMoeDsaConfig) -> None:
    """Shards of Q4_K_M, beside the checkpoint's configuration and tokenizer."""
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, floats, whole = (Path(scratch, n) for n in ("hf", "f32.gguf", "q4.gguf"))
        write_checkpoint(checkpoint, config)
        convert(checkpoint, floats)
        overrides = (word for other in OTHER_TYPES for word in ("--tensor-type", other))
        _run("llama-quantize", *overrides, floats, whole, "Q4_K_M")
        shutil.copytree(
            checkpoint, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True
        )
        _run("llama-gguf-split", "--split", "--split-max-tensors", "30", whole, folder / "part")


def _run(*command: str | Path, folder: Path | None = None) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stderr[-3000:]}")
