"""Parses JSON and flattens it to named fields, for the JSON-based formats."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from ocsvm_monitor.config.settings import Group
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.values import MAX_NAME_LENGTH

MAX_DEPTH = 16
MAX_LIST_ITEMS = 64  # a longer list is treated as a waveform, not as one signal per item

LIST_FIELD_SUFFIX = "\0"
"""Suffix of the field that holds a whole list, in addition to the fields of its items."""
ABSENT: Any = object()
CONTAINER_TYPES = frozenset({dict, list})

_decode_strict = msgspec.json.Decoder().decode
_decode_with_float_overflow = msgspec.json.Decoder(float_hook=float).decode
_STRING_OR_NON_NUMBER = re.compile(
    r'("(?:[^"\\]++|\\.)*+"?)|[-+]?\b(?:nan|inf|infinity|none|undefined)\b', re.IGNORECASE
)
_STRING_OR_NUMBER = re.compile(
    r'("(?:[^"\\]++|\\.)*+"?)|(?<=[:,\[\s])(?:\+|(-))?(?=\.?\d)0*(\d*+)(?:\.(\d*+))?'
)
_ESCAPE_OR_LONE_SURROGATE = re.compile(
    r"(\\ud[89ab]..\\ud[c-f]..|\\[^u])|\\ud[89a-f]..", re.IGNORECASE
)


def parse_json(payload: bytes) -> Any:
    try:
        try:
            return _decode_strict(payload)
        except ValueError:
            # Some firmware writes unquoted nan and inf, truncates text within a character, or
            # includes the NUL terminator, or formats numbers as `60.`, `.5`, `+1` or `007`.
            text = payload.decode("utf-8-sig", "replace").rstrip("\0")
            text = _ESCAPE_OR_LONE_SURROGATE.sub(lambda match: match[1] or "\ufffd", text)
            text = _STRING_OR_NUMBER.sub(_normalize_number, text)
            return _decode_with_float_overflow(
                _STRING_OR_NON_NUMBER.sub(lambda match: match[1] or "null", text)
            )
    except ValueError as error:
        raise PayloadError("malformed", f"{error}: {payload[:80]!r}") from None
    except RecursionError:
        raise _create_depth_error() from None


def _normalize_number(match: re.Match[str]) -> str:
    string, sign, integer, fraction = match.groups("")
    return string or f"{sign}{integer or 0}{fraction and '.'}{fraction}"


def _create_depth_error() -> PayloadError:
    return PayloadError("too_deep", f"objects and lists are nested over {MAX_DEPTH} deep")


def get_path_value(node: Any, path: str, default: Any = None, *, remove: bool = False) -> Any:
    """Returns the value at the dotted `path`, or `default`. Keys may contain dots."""
    if type(node) is not dict:
        if type(node) is not list:
            return default
        node = {str(index): item for index, item in enumerate(node)}
    if path in node:
        return node.pop(path) if remove else node[path]
    dot_index = -1
    while (dot_index := path.find(".", dot_index + 1)) >= 0:
        if path[:dot_index] in node:
            value = get_path_value(
                node[path[:dot_index]], path[dot_index + 1 :], ABSENT, remove=remove
            )
            if value is not ABSENT:
                return value
    return default


def find_configured_indices(group: Group) -> list[int]:
    """Returns the list indices that the settings of `group` refer to: 70 for `registers.70`."""
    names = {*group.only}
    for asset in (group, *group.assets.values()):
        names |= asset.get_control_signals()
        names.update(signal.path or name for name, signal in asset.signals.items())
    return sorted(
        {int(index) for name in names for index in re.findall(r"\.(\d{1,9})(?![^.])", name)}
    )


class Flattener:
    """Writes nested values to `output`, keyed by their dotted path."""

    def __init__(self, group: Group) -> None:
        self._indices = find_configured_indices(group)

    def __call__(self, name: str, node: Any, output: dict[str, Any], depth: int = 1) -> None:
        if depth > MAX_DEPTH:
            raise _create_depth_error()
        if len(name) > MAX_NAME_LENGTH:
            output[name] = None  # rejected later, with one drop instead of one per child
            return
        children: Iterable[tuple[Any, Any]]
        if type(node) is dict:
            children = node.items()
        elif type(node) is list:
            output[name + LIST_FIELD_SUFFIX] = node
            children = enumerate(node)
            if len(node) > MAX_LIST_ITEMS:
                children = [(index, node[index]) for index in self._indices if index < len(node)]
        else:
            output[name] = node
            return
        prefix = f"{name}." if name else ""
        for key, child in children:
            if type(child) in CONTAINER_TYPES:
                self(f"{prefix}{key}", child, output, depth + 1)
            else:
                output[f"{prefix}{key}"] = child
