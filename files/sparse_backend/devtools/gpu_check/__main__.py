"""python -m devtools.gpu_check FOLDER [--only CHECK ...]"""

import argparse
import sys
from pathlib import Path

import torch
import triton

from devtools.gpu_check import eight_ranks, fit, links, one_rank

CHECKS = {
    "fit": fit.check,
    "one-rank": one_rank.check,
    "eight-ranks": eight_ranks.check,
    "links": links.check,
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/gpu-check", description="Check the serving path.")
    parser.add_argument("folder", type=Path, help="a new folder, for the models and the logs")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Check that nvidia-smi lists one.")
    if arguments.folder.exists() and any(arguments.folder.iterdir()):
        parser.error(f"{arguments.folder} is not empty. Name a new folder.")
    print(f"PyTorch {torch.__version__}, Triton {triton.__version__}", flush=True)
    passed = True
    for name in arguments.only:
        folder = arguments.folder.resolve() / name
        folder.mkdir(parents=True)
        for holds, claim in CHECKS[name](folder):
            print("ok    " if holds else "FAILED", f"{name}: {claim}", flush=True)
            passed &= holds
    print("on", torch.cuda.get_device_name())
    sys.exit(not passed)


if __name__ == "__main__":
    main()
