#!/usr/bin/python
"""Merge a split GGUF model into one file."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gguf_merge
short_description: Merge a split GGUF model into one file
description:
  - Writes the file that the shards were split from, byte for byte.
  - Checks the shards first, and refuses a missing, truncated, repeated or foreign one.
  - After a crash or a full disk nothing broken stands under O(dest), and the next run resumes.
  - Keeps a receipt, C(.NAME.receipt), beside O(dest). A run that finds every size and
    modification time as the receipt has it reads no tensor data.
author: The glmserve project (!UNKNOWN)
options:
  src:
    description:
      - The first shard, C(NAME-00001-of-0000N.gguf). The others lie beside it.
      - If this is a whole model, nothing is merged and RV(path) is O(src).
    type: path
    required: true
  dest:
    description: The merged file. An existing file that this module did not write is never replaced.
    type: path
    required: true
  checksums:
    description: The SHA-256 of every shard, by file name. All are checked before any is copied.
    type: dict
  consume:
    description:
      - Remove each shard once its bytes are on disk in the output and have been read back.
      - The merge then needs room for one more shard, not for a second model.
    type: bool
    default: false
attributes:
  check_mode:
    description: Checks the shards and the disk, and writes nothing.
    support: full
"""

EXAMPLES = r"""
- name: Merge GLM-5
  glmserve.deploy.gguf_merge:
    src: /data/GLM-5-UD-Q4_K_XL-00001-of-00010.gguf
    dest: /data/GLM-5-UD-Q4_K_XL.gguf
"""

RETURN = r"""
path:
  description: The whole model. It is O(dest), or O(src) if that needed no merge.
  type: str
  returned: success
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.common.refusal import Refusal
from ..module_utils.gguf.merge import merge


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "src": {"type": "path", "required": True},
            "dest": {"type": "path", "required": True},
            "checksums": {"type": "dict"},
            "consume": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    src, dest = Path(module.params["src"]), Path(module.params["dest"])
    try:
        outcome = merge(
            src, dest, module.params["checksums"], module.params["consume"], module.check_mode
        )
    except Refusal as error:
        module.fail_json(msg=str(error))
    except OSError as error:
        module.fail_json(msg=f"Merging into {dest} stopped: {error}. The next run resumes.")
    module.exit_json(changed=outcome.changed, path=str(outcome.path))


if __name__ == "__main__":
    main()
