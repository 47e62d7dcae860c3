"""Finds the mistakes in serve flags that vLLM would ignore, or meet only after a long load."""

import argparse
import os
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

# Flags whose values are Python names, as `package.module.Name` or `package.module:Name`.
IMPORTS = ("worker_cls", "worker_extension_cls", "scheduler_cls", "middleware", "logits_processors")
# Flags whose values are files or folders, unless they are one of these words.
PATHS = {
    "tokenizer": (),
    "hf_config_path": (),
    "generation_config": ("auto", "vllm"),
    "log_config_file": (),
    "tool_parser_plugin": (),
    "reasoning_parser_plugin": (),
}


def _suggestion(name: str, known: Collection[str]) -> str:
    if close := get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"It has: {', '.join(sorted(known))}." if len(known) < 20 else "Remove it."


def spelling_mistakes(typed: Mapping[str, Any], parser: argparse.ArgumentParser) -> Iterator[str]:
    """vLLM drops any flag that is `false`, be it unknown or one that takes a value."""
    actions = {name.lstrip("-"): each for name, each in parser._option_string_actions.items()}
    for name, value in typed.items():
        if name not in actions:
            yield f"vLLM has no flag {name}. {_suggestion(name, actions)}"
        elif value is False and actions[name].nargs != 0:
            yield f"The flag {name} takes a value, and is false. To leave it out, make it null."
    from vllm import envs

    for name in os.environ:
        if name.startswith("VLLM_") and name not in envs.environment_variables:
            known = envs.environment_variables
            yield f"vLLM reads no variable {name}. {_suggestion(name, known)}"


def _tool_parsers(flags: Any) -> Collection[str]:
    from vllm.tool_parsers import ToolParserManager

    if flags.tool_parser_plugin:
        ToolParserManager.import_tool_parser(flags.tool_parser_plugin)
    return ToolParserManager.list_registered()


def _reasoning_parsers(flags: Any) -> Collection[str]:
    from vllm.reasoning import ReasoningParserManager

    if flags.reasoning_parser_plugin:
        ReasoningParserManager.import_reasoning_parser(flags.reasoning_parser_plugin)
    return ReasoningParserManager.list_registered()


def _tokenizer_modes(_flags: Any) -> Collection[str]:
    from vllm.tokenizers.registry import TokenizerRegistry

    return ["auto", *TokenizerRegistry.tokenizers]


def _load_formats(_flags: Any) -> Collection[str]:
    from vllm.model_executor.model_loader import _LOAD_FORMAT_TO_MODEL_LOADER

    return _LOAD_FORMAT_TO_MODEL_LOADER


def _connectors(_flags: Any) -> Collection[str]:
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    return KVConnectorFactory._registry


def unresolved_names(flags: Any) -> Iterator[str]:
    """`flags` are parsed. Each parser, class and file that they name must exist."""
    transfer = flags.kv_transfer_config
    connector = transfer and not transfer.kv_connector_module_path and transfer.kv_connector
    nested_parser = flags.structured_outputs_config.reasoning_parser
    registries: list[tuple[str, Any, Callable[[Any], Collection[str]]]] = [
        ("tool-call-parser", flags.tool_call_parser, _tool_parsers),
        ("reasoning-parser", flags.reasoning_parser or nested_parser, _reasoning_parsers),
        ("tokenizer-mode", flags.tokenizer_mode, _tokenizer_modes),
        ("load-format", flags.load_format, _load_formats),
        ("kv_connector", connector, _connectors),
    ]
    for kind, name, registered in registries:
        if name and name not in (known := registered(flags)):
            yield f"vLLM has no {kind} {name}. {_suggestion(name, known)}"
    for flag, name in _values(flags, IMPORTS):
        try:
            if name != "auto":
                pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            yield f"The flag {flag} names {name}, which cannot be imported: {error}."
    paths = list(_values(flags, PATHS))
    paths += [("lora-modules", module.path) for module in flags.lora_modules or ()]
    for flag, path in paths:
        if path not in PATHS.get(flag.replace("-", "_"), ()) and not Path(path).exists():
            yield f"The flag {flag} names {path}, which the service cannot see on the host."


def _values(flags: Any, names: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        value = getattr(flags, name, None)  # argparse leaves some out unless they are given
        for each in value if isinstance(value, list) else [value]:
            if each:
                yield name.replace("_", "-"), each
