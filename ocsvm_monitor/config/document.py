"""Parses YAML into dicts, lists and strings, and records the line of each value.

Every scalar stays a string, and the setting's type converts it. So `1e-6` is a number, `010` is
ten, and `22:00` and `no` are not converted to an integer or a boolean.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ocsvm_monitor.config.section import KeyPath

MAX_DEPTH = 16
MAX_VALUES = 500_000  # with aliases expanded; 5,000 assets with 100 values each

# libyaml's parser is ten times faster. Both parsers emit events without recursion.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PASTE_ARTIFACT = re.compile(r" *```|[^#]*\xa0")
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True, order=True)
class Diagnostic:
    line: int
    message: str


class YamlSyntaxError(Exception):
    """An error after which parsing cannot continue."""

    def __init__(self, line: int, message: str) -> None:
        self.diagnostic = Diagnostic(line, message)


@dataclass
class _Node:
    line: int
    value: str | list[_Node] | dict[str, tuple[int, _Node]] | None
    """A mapping stores (line of the key, value) for each key."""


@dataclass
class Document:
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def get_line(self, key_path: KeyPath) -> int:
        """The line of the value or, if it is absent, of the nearest enclosing section."""
        while key_path and key_path not in self.lines:
            key_path = key_path[:-1]
        return self.lines.get(key_path, 1)


def read_document(text: str) -> Document:
    try:
        return _Reader(text).read()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, text.split("\n")) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise YamlSyntaxError(line, "there is a control character here: remove it") from None


def _convert_syntax_error(error: yaml.MarkedYAMLError, lines: list[str]) -> YamlSyntaxError:
    # The parser detects an unclosed bracket or quote only on a later line than it starts on.
    is_unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
    mark = error.context_mark if is_unclosed else error.problem_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    if "depth" in (error.problem or ""):  # libyaml's nesting limit
        hint = "no setting is nested so deep, so check the brackets"
    elif artifact_indices := [
        line_index
        for line_index, line in enumerate(lines[: index + 1])
        if _PASTE_ARTIFACT.match(line)
    ]:
        index = artifact_indices[-1]
        hint = "remove what came with pasting: a ``` line, or no-break spaces in place of spaces"
    elif "\t" in lines[index]:
        hint = "indent with spaces, not tabs"
    elif is_unclosed or set("{*#@%") & set(lines[index]):
        hint = 'close each bracket and quote, and quote topics and patterns: "{asset}/#"'
    else:
        hint = "check the indentation, and put a space after each colon"
    return YamlSyntaxError(index + 1, f"this is not YAML ({error.problem}): {hint}")


class _Reader:
    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, _LOADER)
        self._anchors: dict[str, _Node] = {}
        self._document = Document()
        self._value_count = 0

    def read(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                root = self._read_node(event, 0)
                if root.value is None:
                    continue
                if self._document.data is not None:
                    raise YamlSyntaxError(root.line, "a second document starts: remove the ---")
                self._document.data = self._expand_node(root, ())
        return self._document

    def _check_limits(self, line: int, depth: int, value_count: int = 1) -> None:
        self._value_count += value_count
        if depth > MAX_DEPTH:
            raise YamlSyntaxError(line, f"no setting is nested {MAX_DEPTH} deep: check brackets")
        if self._value_count > 2 * MAX_VALUES:  # each is counted when read, and again when expanded
            raise YamlSyntaxError(
                line, f"there are over {MAX_VALUES:,} values: move what assets share to their group"
            )

    def _read_node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        self._check_limits(line, depth)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise YamlSyntaxError(
                    line, f"*{event.anchor} refers to nothing above: if it is a pattern, quote it"
                )
            return self._anchors[event.anchor]
        if event.tag and not event.tag.endswith(":str"):
            message = f"tags such as {event.tag} are not read: write the value, or quote it"
            self._document.diagnostics.append(Diagnostic(line, message))
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(line, None if not event.style and event.value in _NULLS else event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = _Node(line, self._read_items(depth))
        else:
            node = _Node(line, self._build_mapping(self._read_items(depth)))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _read_items(self, depth: int) -> list[_Node]:
        items = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.append(self._read_node(event, depth + 1))
        return items

    def _build_mapping(self, items: list[_Node]) -> dict[str, tuple[int, _Node]]:
        entries: dict[str, tuple[int, _Node]] = {}
        inherited: dict[str, tuple[int, _Node]] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.value, str):
                raise YamlSyntaxError(key.line, "a key must be a name: put it in quotes")
            if key.value == "<<":
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        raise YamlSyntaxError(key.line, "<< takes a section, as in <<: *common")
                    inherited = source.value | inherited
                    self._check_limits(key.line, 0, len(inherited))
            elif key.value in entries:
                message = f"{key.value} is already set on line {entries[key.value][0]}: keep one"
                self._document.diagnostics.append(Diagnostic(key.line, message))
            else:
                entries[key.value] = key.line, value
        return inherited | entries

    def _expand_node(self, node: _Node, key_path: KeyPath) -> Any:
        self._check_limits(node.line, len(key_path))
        if isinstance(node.value, dict):
            self._document.lines.update(
                {(*key_path, key): line for key, (line, _) in node.value.items()}
            )
            return {
                key: self._expand_node(item, (*key_path, key))
                for key, (_, item) in node.value.items()
            }
        if isinstance(node.value, list):
            self._document.lines.update(
                {(*key_path, index): item.line for index, item in enumerate(node.value)}
            )
            return [
                self._expand_node(item, (*key_path, index)) for index, item in enumerate(node.value)
            ]
        return node.value
