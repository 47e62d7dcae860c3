"""Write a small model to OUT/model, and transformers' answers to OUT/expected.json.

python -m devtools.tiny_model OUT [--converted glm-5.3]
"""

import argparse
import json
from pathlib import Path

from transformers import AutoTokenizer

from devtools import configs
from devtools.llama_cpp import write_converted_model
from devtools.oracle import greedy_tokens, load_oracle, prompt_beyond_top_k, prompt_logprobs
from devtools.synthetic import write_model

ANSWER_TOKENS = 6
PROMPTS = (
    "Hello, GLM-5",
    # One token a character, so this one is longer than the top-k of 128.
    "Sparse attention reads only the rows that its indexer chose, so a prompt has to be longer "
    "than that choice before it shows whether they were right.",
)


def write_tiny_model(folder: Path, converted: str | None) -> None:
    if converted == "glm-5.3":  # a layer shares its top-k, and config.json is the FP8 model's
        write_converted_model(folder, configs.tiny(index_topk_pattern="FS"))
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = configs.FP8_QUANTIZATION
        (folder / "config.json").write_text(json.dumps(config, indent=2))
    elif converted:
        write_converted_model(folder, configs.tiny())
    else:
        write_model(folder, configs.tiny(), mtp=True, shards=3)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a small model of GLM-5's architecture.")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--converted", choices=["glm-5", "glm-5.3"], help="make this form with llama.cpp's tools"
    )
    arguments = parser.parse_args()
    folder = arguments.out.resolve() / "model"
    write_tiny_model(folder, arguments.converted)
    oracle, tokenizer = load_oracle(folder), AutoTokenizer.from_pretrained(folder)
    answers = []
    for prompt in PROMPTS:
        tokens = greedy_tokens(oracle, tokenizer.encode(prompt), ANSWER_TOKENS)
        assert tokenizer.eos_token_id not in tokens, "the server would stop short of decoding these"
        text = tokenizer.decode(tokens, skip_special_tokens=True)
        answers.append(
            {"prompt": prompt, "max_tokens": ANSWER_TOKENS, "text": text, "token_ids": tokens}
        )
    scored = prompt_beyond_top_k(oracle)
    scores = {"tokens": scored, "logprobs": prompt_logprobs(oracle, scored).tolist()}
    (arguments.out / "expected.json").write_text(json.dumps({"answers": answers, "scores": scores}))


if __name__ == "__main__":
    main()
