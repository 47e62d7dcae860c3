"""Compares the names of variables with the roles' own. Runs on the controller."""

import re
from pathlib import Path

import yaml

from ...module_utils.common.refusal import nearest

COLLECTION = Path(__file__).parents[3]


def misspellings(names: list[str]) -> list[str]:
    specs = sorted(COLLECTION.glob("roles/*/meta/argument_specs.yml"))
    options = {
        option
        for path in specs
        for entry in yaml.load(path.read_bytes(), yaml.CSafeLoader)["argument_specs"].values()
        for option in entry.get("options", {})
    }
    # Facts that the roles set for each other are in no spec, but are keys in their own files.
    own_files = [*COLLECTION.glob("roles/*/[dtv]*/*.yml"), *COLLECTION.glob("playbooks/*.yml")]
    internal = {word for path in own_files for word in re.findall(r"\w+", path.read_text())}
    prefixes = tuple(f"{path.parents[1].name}_" for path in specs)
    messages = []
    for name in sorted(set(names) - options - internal):
        plain = name.lower().replace("-", "_")
        if plain.startswith("glmserve_"):
            hint = nearest(plain, options, cutoff=0)
        elif name.startswith(("_", "ansible_")):
            continue
        else:  # other people's roles use names like gateway_address too
            hint = nearest(plain, options, cutoff=0.85 if plain.startswith(prefixes) else 0.9)
        if hint:
            messages.append(f"{name} is set, and nothing reads it. {hint}")
    return messages
