"""Write a model of GLM-5's architecture with random weights, as a folder that vLLM serves."""

import math
import os
import string
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import GlmMoeDsaConfig, PreTrainedTokenizerFast

from devtools.conversion import Shape, tensor_shapes, write_metadata
from devtools.random_blocks import random_blocks

Types = Callable[[str, Shape], Quant]
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
)
# Standard deviations, in units of the one that keeps a product's variance. Large queries make
# attention peaked, so that the indexer's choice matters.
GAINS = {
    "attn_q_b": 3.0,
    "attn_output": 0.5,
    "ffn_down": 0.5,
    "ffn_down_exps": 0.25,
    "ffn_down_shexp": 0.25,
}


class _Writer(gguf.GGUFWriter):
    def add_shard_kv_data(self) -> None:
        """Each shard must state its own alignment."""
        super().add_shard_kv_data()
        if alignment := self.kv_data[0].get(gguf.Keys.General.ALIGNMENT):
            for metadata in self.kv_data:
                metadata[gguf.Keys.General.ALIGNMENT] = alignment


def float_types(name: str, shape: Shape) -> Quant:
    return Quant.F32


def mixed_types(name: str, shape: Shape) -> Quant:
    """A mix like that of the public 4-bit files: narrow experts, and 8 bits for most else."""
    if len(shape) == 1 or "ffn_gate_inp" in name:
        return Quant.F32
    narrow = {
        "token_embd": Quant.Q4_K,
        "output": Quant.Q6_K,
        "ffn_gate_exps": Quant.Q4_K,
        "ffn_up_exps": Quant.Q4_K,
        "ffn_down_exps": Quant.Q5_K,
        "ffn_gate": Quant.Q4_K,
        "ffn_up": Quant.Q4_K,
        "ffn_down": Quant.Q6_K,
    }
    return narrow.get(name.split(".")[-2], Quant.Q8_0)


def write_model(
    folder: Path,
    config: GlmMoeDsaConfig,
    types: Types = mixed_types,
    *,
    mtp: bool = False,
    shards: int = 1,
    alignment: int = gguf.GGUF_DEFAULT_ALIGNMENT,
    empty: bool = False,
) -> list[Path]:
    """Return the GGUF files. With `empty` their tensor data is a hole, which takes no disk."""
    config.save_pretrained(folder)
    write_tokenizer(folder, config.vocab_size)
    shapes = tensor_shapes(config, mtp)
    writer = _Writer(
        folder / "model.gguf",
        "glm-dsa",
        split_max_tensors=math.ceil(len(shapes) / (shards - 1)) if shards > 1 else 0,
        small_first_shard=shards > 1,
    )
    write_metadata(writer, config, mtp)
    for name, shape in shapes.items():
        quant = types(name, shape)
        stored = gguf.quant_shape_to_byte_shape(shape, quant)
        writer.add_tensor_info(name, stored, np.dtype(np.uint8), math.prod(stored), quant)
    if alignment != gguf.GGUF_DEFAULT_ALIGNMENT:
        writer.add_custom_alignment(alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    paths, places = writer.format_shard_names(folder / "model.gguf"), []
    for path, tensors in zip(paths, writer.tensors, strict=True):
        end = writer.ggml_pad(path.stat().st_size, alignment)
        for name, tensor in tensors.items():
            places.append((name, path, end))
            end += writer.ggml_pad(tensor.nbytes, alignment)
        os.truncate(path, end)

    def fill(name: str, path: Path, offset: int) -> None:
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(random_tensor(name, shapes[name], types(name, shapes[name])).data)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 12)) as pool:
        list(pool.map(lambda place: fill(*place), [] if empty else places))
    return paths


def random_tensor(name: str, shape: Shape, quant: Quant) -> np.ndarray:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    kind = name.split(".", 2)[2].removesuffix(".weight") if name.startswith("blk.") else name
    if len(shape) == 1:
        values = rng.normal(0, 0.02, shape) if name.endswith("bias") else rng.normal(1, 0.1, shape)
        return gguf.quantize(values.astype(np.float32), quant)
    if (
        kind == "nextn.eh_proj"
    ):  # passes the next token's embedding on, so that some drafts are right
        return gguf.quantize(np.eye(*shape, dtype=np.float32), quant)
    inputs = {"token_embd.weight": 1, "attn_k_b": shape[-2]}.get(kind, shape[-1])
    return random_blocks(quant, shape, GAINS.get(kind, 1) / math.sqrt(inputs), rng)


def write_tokenizer(folder: Path, size: int) -> None:
    """Each ASCII character is a token. The rest are made-up words, after a no-break space."""
    sounds = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
    words = ("\xa0" + "".join(word) for n in (1, 2, 3) for word in product(sounds, repeat=n))
    tokens = ["<unk>", "</s>", *string.printable[:95], "\n"]
    tokens += islice(words, size - len(tokens))
    tokenizer = Tokenizer(models.WordLevel({t: i for i, t in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(
        Regex("\xa0(?:[a-z][aeiou])+|[^\xa0]"), "isolated"
    )
    tokenizer.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    ).save_pretrained(folder)
