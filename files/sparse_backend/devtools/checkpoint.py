"""Write a model with random weights as a publisher would: a transformers checkpoint."""

from pathlib import Path

import torch
from gguf import GGMLQuantizationType as Quant
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, GlmMoeDsaConfig, GlmMoeDsaForCausalLM

from devtools.conversion import assemble, tensor_shapes, with_mtp_layer
from devtools.synthetic import random_tensor, write_tokenizer

SPECIAL_TOKENS = ["[gMASK]", "<|user|>", "<|endoftext|>", "<|observation|>"]
MTP_TENSORS = {
    "eh_proj": "eh_proj",
    "enorm": "enorm",
    "hnorm": "hnorm",
    "shared_head.norm": "shared_head_norm",
}


def write_checkpoint(folder: Path, config: GlmMoeDsaConfig) -> None:
    """As in GLM-5's own, the MTP layer follows the last one, and transformers does not read it."""
    shapes, block = tensor_shapes(config, mtp=True), config.num_hidden_layers

    def values_of(name: str) -> torch.Tensor:
        return torch.from_numpy(random_tensor(name, shapes[name], Quant.F32)).view(torch.float32)

    model = GlmMoeDsaForCausalLM(with_mtp_layer(config)).float()
    model.load_state_dict({name: assemble(name, values_of) for name in model.state_dict()})
    model.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors") | {
        f"model.layers.{block}.{name}.weight": values_of(f"blk.{block}.nextn.{stored}.weight")
        for name, stored in MTP_TENSORS.items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config.save_pretrained(folder)

    write_tokenizer(folder, config.vocab_size - len(SPECIAL_TOKENS))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(SPECIAL_TOKENS, special_tokens=True)
    tokenizer.save_pretrained(folder)
