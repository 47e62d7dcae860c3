"""Do what can be done before a server stops: parse its successor's flags, compile its kernels.

python -m sparse_backend.precompile serve.yaml
"""

import argparse
import gc
import sys
from pathlib import Path

from sparse_backend.support import GGUF_FORMAT


def main() -> None:
    parser = argparse.ArgumentParser(description="Check serve flags and compile their kernels.")
    parser.add_argument("config", type=Path, help="a file for `vllm serve --config`")
    config = parser.parse_args().config

    gc.disable()  # walking the objects that vLLM's imports make would add seconds to a redeploy
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
    from vllm.platforms import current_platform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    from sparse_backend import attention
    from sparse_backend.layers.loader import checked_plan

    flags = make_arg_parser(FlexibleArgumentParser(prog="vllm serve")).parse_args(
        ["--config", str(config)]
    )
    try:
        validate_parsed_serve_args(flags)
        vllm_config = AsyncEngineArgs.from_cli_args(flags).create_engine_config()
        is_gguf = vllm_config.load_config.load_format == GGUF_FORMAT
        plan = checked_plan(vllm_config) if is_gguf else None
    except ValueError as error:
        sys.exit(str(error))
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
