"""Serialize data as YAML that `yaml_reader` parses back to the same values."""

import re
from typing import Any

import yaml

from .yaml_reader import NUMBER_PATTERN

_MAX_INLINE_STEP_LENGTH = 120


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _build_string_node(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """Return a scalar node: quoted if plain `text` would parse differently, literal if it is multi-line."""
    needs_quotes = (
        text == "<<"
        or NUMBER_PATTERN.fullmatch(text)
        or re.search("[#\x85\u2028\u2029]", text)
        or text != text.strip()
    )
    style = None
    if needs_quotes:
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _build_mapping_node(dumper: yaml.SafeDumper, mapping: dict[str, Any]) -> yaml.Node:
    """Return a mapping node, in flow style if `mapping` is a short trajectory step."""
    is_short_step = mapping.keys() == {"name", "arguments"} and len(repr(mapping)) < _MAX_INLINE_STEP_LENGTH
    return dumper.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=is_short_step)


_Dumper.add_representer(str, _build_string_node)
_Dumper.add_representer(dict, _build_mapping_node)


def dump_yaml(data: Any) -> str:
    """Return `data` as YAML, in its own key order and without aliases or line wrapping."""
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=10**9)
