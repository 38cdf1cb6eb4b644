"""Formats a proposal as commented YAML. Text from devices is escaped in values and comments."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from ocsvm_monitor.ingest.drops import escape_unprintable

LINE_WIDTH = 100
NAME_LIST_WIDTH = 70

_KEY_COMMENTS = {
    "time": "the reading's own time",
    "value": "the field that holds the value",
    "asset": "the name of the only asset",
    "asset_field": "the field that names the asset",
    "name_pattern": "splits each name into asset and signal",
    "good_quality": "the usual quality mark: check that it means good",
    "only": "the rest describes the transport",
    "include": "other devices share these topics",
    "ignore": "these seem to say nothing about the machine",
}


@dataclass
class GroupDraft:
    """A group, with the comments that go above and below its settings."""

    name: str
    settings: dict[str, Any]
    summary: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


def format_name_list(names: Sequence[str]) -> str:
    shown: list[str] = []
    for name in names:
        if shown and len(", ".join([*shown, name])) > NAME_LIST_WIDTH:
            return f"{', '.join(shown)} and {len(names) - len(shown):,} more"
        shown.append(name if len(name) <= NAME_LIST_WIDTH else f"...{name[-NAME_LIST_WIDTH:]}")
    return ", ".join(shown)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(
                f"{format_inline(key)}: {format_inline(item)}" for key, item in value.items()
            )
            + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(format_inline, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z_][\w.-]*", value, re.ASCII) and yaml.safe_load(value) == value:
        return value
    return yaml.dump(value, default_style='"', allow_unicode=True, width=math.inf).rstrip("\n")


def format_comment(text: str, indent: int = 0) -> str:
    return f"{' ' * indent}# {escape_unprintable(text)}".rstrip()


def format_section(settings: Mapping[str, Any], indent: int) -> Iterator[str]:
    for key, value in settings.items():
        key_text = f"{' ' * indent}{format_inline(key)}:"
        key_comment = f"  # {_KEY_COMMENTS[key]}" if indent == 4 and key in _KEY_COMMENTS else ""
        line = f"{key_text} {format_inline(value)}"
        if isinstance(value, Mapping) and (key == "signals" or len(line) > LINE_WIDTH):
            yield key_text
            yield from format_section(value, indent + 2)
        elif isinstance(value, list) and len(line) > LINE_WIDTH:
            yield key_text + key_comment
            yield from (f"{' ' * indent}  - {format_inline(item)}" for item in value)
        else:
            yield line + key_comment


def format_document(
    header: Sequence[str],
    sections: Mapping[str, Mapping[str, Any]],
    drafts: Sequence[GroupDraft],
    footer: Sequence[str],
) -> str:
    lines = [*map(format_comment, header), ""]
    for name, settings in sections.items():
        lines += [f"{name}:", *format_section(settings, 2), ""]
    lines.append("groups:")
    for draft in drafts:
        lines += [format_comment(text, 2) for text in draft.summary]
        lines += [f"  {format_inline(draft.name)}:", *format_section(draft.settings, 4)]
        lines += [*(format_comment(text, 4) for text in draft.advice), ""]
    return "\n".join([*lines, *map(format_comment, footer)]).rstrip() + "\n"
