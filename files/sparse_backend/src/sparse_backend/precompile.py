"""Do what can be done before a server stops: parse its successor's flags, compile its kernels.

python -m sparse_backend.precompile serve.yaml
"""

import argparse
import gc
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import yaml

from sparse_backend.flag_check import spelling_mistakes, unresolved_names
from sparse_backend.support import GGUF_FORMAT, refuse_unsupported

if TYPE_CHECKING:
    from vllm.config import VllmConfig

    from sparse_backend.gguf.plan import Plan


def _refuse(mistakes: Iterable[str]) -> None:
    if found := list(mistakes):
        raise ValueError("\n".join(found))


def _raise_without_usage(message: str) -> NoReturn:
    raise ValueError(f"vLLM refuses a flag: {message}")


def check(config: Path) -> "tuple[VllmConfig, Plan | None]":
    """vLLM's configuration, and the loader's plan for a GGUF. Exits at a mistake."""
    from vllm.exceptions import VLLMClientError

    try:
        return _checked(config)
    except (ValueError, TypeError, VLLMClientError) as error:
        sys.exit(str(error))


def _checked(config: Path) -> "tuple[VllmConfig, Plan | None]":
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    from sparse_backend import attention
    from sparse_backend.layers.loader import checked_plan

    parser: Any = make_arg_parser(FlexibleArgumentParser(prog="vllm serve"))
    parser.error = _raise_without_usage
    _refuse(spelling_mistakes(yaml.safe_load(config.read_bytes()), parser))
    flags = parser.parse_args(["--config", str(config)])
    validate_parsed_serve_args(flags)
    engine_arguments = AsyncEngineArgs.from_cli_args(flags)  # which loads the plugins
    _refuse(unresolved_names(flags))
    vllm_config = engine_arguments.create_engine_config()
    if attention.is_chosen(vllm_config):
        refuse_unsupported("attention", vllm_config)
    is_gguf = vllm_config.load_config.load_format == GGUF_FORMAT
    return vllm_config, checked_plan(vllm_config) if is_gguf else None


def main() -> None:
    parser = argparse.ArgumentParser(description="Check serve flags and compile their kernels.")
    parser.add_argument("config", type=Path, help="a file for `vllm serve --config`")
    config = parser.parse_args().config

    # vLLM warns during its imports, before it applies VLLM_LOGGING_LEVEL.
    logging.getLogger("vllm").setLevel(logging.ERROR)
    gc.disable()  # walking the objects that vLLM's imports make would add seconds to a redeploy
    from vllm.platforms import current_platform

    from sparse_backend import attention

    vllm_config, plan = check(config)
    gc.freeze()
    gc.enable()
    if not current_platform.is_cuda():
        return
    if plan:
        from sparse_backend.kernels.device import cross_compile
        from sparse_backend.matrices.precompile import precompile

        precompile(plan, cross_compile)
    attention.precompile(vllm_config)


if __name__ == "__main__":
    main()
