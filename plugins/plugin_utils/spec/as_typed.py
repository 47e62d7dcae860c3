"""Undoes YAML's reading of numbers: it takes 0755 for 493, 12:30 for 750 and 13.10 for 13.1."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import yaml
from ansible._internal._datatag._tags import Origin  # the public API only puts it into messages
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader

NUMBER = re.compile(r"[-+.\d][\w.:+-]*(?<!:)")
OCTAL_OR_SEXAGESIMAL = re.compile(r"[-+]?0[\d_]+|.*:.*")


def as_typed(value: Any, loader: DataLoader, is_text: bool = False) -> Any:
    """A number becomes its text if YAML changed its meaning, or with `is_text` its spelling."""
    if isinstance(value, Mapping):
        return {key: as_typed(each, loader, is_text) for key, each in value.items()}
    if isinstance(value, list):
        return [as_typed(each, loader, is_text) for each in value]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    text = _spelling(value, loader)
    return text if text and (is_text or OCTAL_OR_SEXAGESIMAL.fullmatch(text)) else value


def _spelling(number: float, loader: DataLoader) -> str | None:
    origin = Origin.get_tag(number)
    if not (origin and origin.path and origin.line_num and origin.col_num):
        return None
    with suppress(AnsibleError, IndexError, yaml.YAMLError):
        line = loader.get_text_file_contents(origin.path).splitlines()[origin.line_num - 1]
        found = NUMBER.match(line.lstrip("\ufeff"), origin.col_num - 1)
        if found and yaml.safe_load(found[0]) == number:
            return str(found[0])
    return None
