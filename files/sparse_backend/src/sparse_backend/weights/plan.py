"""Check a model against its configuration, from the GGUF headers alone.

python -m sparse_backend.weights.plan FOLDER --tensor-parallel-size 8
"""

import argparse
import gc
import json
import sys
from pathlib import Path

from sparse_backend.errors import ModelError
from sparse_backend.gguf.architecture import refuse_relatives
from sparse_backend.gguf.file import open_model
from sparse_backend.gguf.plan import Plan


def main() -> None:
    from transformers import AutoConfig

    parser = argparse.ArgumentParser(description="Check that a GGUF model can be served.")
    parser.add_argument("folder", type=Path, help="holds config.json and the GGUF or its shards")
    parser.add_argument("--tensor-parallel-size", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.tensor_parallel_size < 1:
        parser.error("--tensor-parallel-size must be at least 1")
    try:
        refuse_relatives(open_model(arguments.folder).metadata)
        if not (arguments.folder / "config.json").is_file():
            raise ModelError(
                f"There is no config.json in {arguments.folder}. "
                "Copy it there from the model that the GGUF was converted from."
            )
        config = AutoConfig.from_pretrained(arguments.folder, trust_remote_code=False)
        plan = Plan.checked(arguments.folder, config, arguments.tensor_parallel_size)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(json.dumps(plan.summary()))


if __name__ == "__main__":
    gc.disable()  # every redeploy waits for this command, and its imports leave no garbage
    main()
    gc.freeze()  # nor is there any to look for at exit
