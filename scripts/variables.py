"""Write docs/variables.md from the roles' argument specs."""

import json
import re
import sys
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT))

from plugins.plugin_utils.spec import declared  # noqa: E402

PAGE = PROJECT / "docs/variables.md"
INTRODUCTION = """# Variables

Look here for a setting's name, its default and its range. Set it in the inventory, or in
`group_vars/` beside it. `ansible-doc -t role glmserve.deploy.ROLE` shows the same text.

`python scripts/variables.py` writes this page from each role's `meta/argument_specs.yml`.
"""


def role_options() -> dict[str, declared.Options]:
    """Each role's settings, in the order that the roles run."""
    plays = [PROJECT / "playbooks" / name for name in ("tasks/prepare.yml", "site.yml")]
    order = re.findall(r"glmserve\.deploy\.(\w+)", "".join(map(Path.read_text, plays)))
    last_use = {role: position for position, role in enumerate(order)} | {"preflight": -1}
    roles = sorted(declared.entry_points(), key=lambda role: last_use.get(role, len(order)))
    return {role: declared.settings(role) for role in roles}


def row(name: str, option: dict[str, Any]) -> str:
    text = option["description"]
    text = re.sub(r"C\((.*?)\)", r"`\1`", text if isinstance(text, str) else " ".join(text))
    kind = " or ".join(f"`{each}`" for each in option.get("choices", [])) or option["type"]
    if name in declared.RANGES:
        kind += ", {:,} to {:,}".format(*declared.RANGES[name])
    default = f"`{json.dumps(option['default'])}`" if "default" in option else ""
    return f"| `{name}` | {kind} | {default} | {text.replace('|', '&#124;')} |\n"


def render() -> str:
    tables: dict[str, declared.Options] = {"All roles": declared.settings("spec")}
    for role, options in role_options().items():
        if own := {name: option for name, option in options.items() if name.startswith(role)}:
            tables[role] = own
    return INTRODUCTION + "".join(
        f"\n## {title}\n\n| Variable | Type | Default | Meaning |\n|---|---|---|---|\n"
        + "".join(row(name, option) for name, option in options.items())
        for title, options in tables.items()
    )


if __name__ == "__main__":
    PAGE.write_text(render())
