"""Ansible ignores a variable that nothing reads, so a typing mistake would leave a default."""

from collections.abc import Iterable

from ...module_utils.common.refusal import nearest
from . import declared


def misspellings(names: Iterable[str]) -> list[str]:
    options, roles = declared.settings(), declared.entry_points()
    known = {name for role in roles for name in (*declared.inputs(role), *declared.outputs(role))}
    prefixes = tuple(f"{role}_" for role in roles)
    messages = []
    for name in sorted(set(names) - known):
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
