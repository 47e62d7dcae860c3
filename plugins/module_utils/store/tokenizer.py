"""Refuses a tokenizer or chat template on which vLLM would fail, before the weights are fetched."""

from __future__ import annotations

import re
from pathlib import Path

from ..common.records import Record
from ..common.refusal import Refusal
from ..gguf.header import refuse_stand_in
from .plan import read_json

VOCABULARIES = ("tokenizer.json", "tekken.json", "vocab.json", "vocab.txt", "*.model", "*.tiktoken")
REMEDY = "In the model's profile, set config_source to the original model's repository or folder."


def check_tokenizer(folder: Path, flags: Record, chats: bool) -> None:
    """`chats` says whether the deployment needs a chat template."""
    if flags.get("tokenizer") or flags.get("skip-tokenizer-init"):
        return
    files = [path for pattern in VOCABULARIES for path in folder.glob(pattern)]
    if not files:
        raise Refusal(f"The model has no tokenizer, such as tokenizer.json. {REMEDY}")
    for path in files:
        _check_vocabulary(path)
    templates = _templates(folder)  # which also reads the tokenizer's settings
    if flags.get("chat-template"):
        return
    if chats and not templates and not (folder / "tekken.json").exists():
        raise Refusal(
            "The model's tokenizer has no chat template, which its gate or its parsers need. "
            f"{REMEDY} Or set the flag chat-template."
        )
    for template in templates:
        _check_template(template)


def _check_vocabulary(path: Path) -> None:
    content = path.read_bytes()
    refuse_stand_in(content[:256], f"The tokenizer's {path.name}")
    if not content:
        raise Refusal(f"The tokenizer's {path.name} is empty. Download it again.")
    if path.name == "tokenizer.json":
        from tokenizers import Tokenizer

        try:
            Tokenizer.from_buffer(content)
        except ValueError as error:
            raise Refusal(f"tokenizer.json is damaged: {error}. Download it again.") from error


def _templates(folder: Path) -> list[str]:
    """The first place that has any wins, as in transformers."""
    found = {
        name: read_json(folder / name).get("chat_template")
        for name in ("tokenizer_config.json", "chat_template.json")
        if (folder / name).exists()
    }
    if (path := folder / "chat_template.jinja").exists():
        refuse_stand_in(path.read_bytes()[:256], path.name)
        found = {path.name: path.read_text("utf-8", "replace")}
    given: str | list[Record] = next(filter(None, found.values()), [])
    return [given] if isinstance(given, str) else [each["template"] for each in given]


def _check_template(template: str) -> None:
    import jinja2

    # `generation` is transformers' own tag.
    plain = re.sub(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}", "", template)
    try:
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(plain)
    except jinja2.TemplateSyntaxError as error:
        raise Refusal(
            f"The model's chat template is broken at line {error.lineno}: {error.message} "
            "Download it again, or set the flag chat-template."
        ) from error
