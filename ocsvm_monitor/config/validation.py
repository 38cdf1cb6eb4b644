"""Validates a document. Returns settings, or every error with a hint on how to fix it."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from ocsvm_monitor.config.document import Diagnostic, Document
from ocsvm_monitor.config.section import Conflict, ConflictError, KeyPath, Section
from ocsvm_monitor.config.settings import Asset, Settings

MAX_DIAGNOSTICS = 100

# These keys determine which other keys are valid, so an invalid one excludes its whole section.
_DISCRIMINATOR_KEYS = ("format", "type", "method", "model", "kernel", "url", "asset", "asset_field")
_HINT_BY_UNKNOWN_KEY = {
    "password": "put the password in a file of its own, and name that with password_file",
    "host": "write url: mqtt://HOST:PORT under mqtt",
    "port": "the port is part of mqtt.url or http.listen",
    "broker": "write url: mqtt://HOST:PORT under mqtt",
    "threshold": "the sensitivity is alarm.margin",
}
_HINT_BY_ERROR_TYPE = {
    "float_parsing": "write a number, with a point for decimals and no unit",
    "float_type": "write a number or a duration",
    "finite_number": "write a finite number",
    "int_parsing": "write a whole number, in digits alone",
    "int_type": "write a whole number",
    "bool_parsing": "write true or false",
    "bool_type": "write true or false",
    "string_type": "write one text, in quotes if it holds braces, brackets or a colon",
    "string_too_short": "write a name",
    "path_type": "write a path",
    "tuple_type": "write a list such as [a, b], or one text, in quotes if it starts with a brace",
    "model_type": "write keys with values, indented below it or in braces",
    "dict_type": "write names with their settings, indented below it or in braces",
    "literal_error": "write {expected}",
    "greater_than": "write a value above {gt:g}",
    "greater_than_equal": "write at least {ge:g}",
    "less_than_equal": "write at most {le:g}",
}


def validate_document(document: Document, *, require_topics: bool) -> Settings | list[Diagnostic]:
    data = {} if document.data is None else document.data
    if not isinstance(data, dict):
        return [Diagnostic(1, "this is not a config: it needs the sections mqtt and groups")]
    errors = list(_normalize_empty_values(data, Settings, ()))
    for key_path, _ in errors:
        _remove_key(data, key_path)
    topic_errors = list(_find_missing_topics(data)) if require_topics else []
    removed_paths = [key_path for key_path, _ in errors]
    settings = None
    # Cross-key validators run only on valid fields, so remove the invalid keys and retry.
    while settings is None and len(errors) <= MAX_DIAGNOSTICS:
        try:
            settings = Settings.model_validate(data)
        except ValidationError as error:
            new_errors = [
                entry
                for detail in error.errors()[:MAX_DIAGNOSTICS]
                for entry in _translate_error(detail)
            ]
            errors += [
                entry for entry in new_errors if not _overlaps_removed_path(entry[0], removed_paths)
            ]
            invalid_paths = [_find_path_to_remove(data, key_path) for key_path, _ in new_errors]
            removed_paths += invalid_paths
            if not any([_remove_key(data, key_path) for key_path in invalid_paths]):  # noqa: C419 (remove them all)
                break
    errors += [entry for entry in topic_errors if not _is_reported_as_misspelt(entry[0], errors)]
    diagnostics = document.diagnostics + [
        Diagnostic(document.get_line(key_path), f"{_format_key_path(key_path)}: {message}")
        for key_path, message in errors
        # Do not repeat a group's error for each asset that inherits it.
        if key_path[2:3] != ("assets",) or ((*key_path[:2], *key_path[4:]), message) not in errors
    ]
    return sorted(set(diagnostics)) if diagnostics or settings is None else settings


def _format_key_path(key_path: KeyPath) -> str:
    return ".".join(key for key in key_path if isinstance(key, str))


def _overlaps_removed_path(key_path: KeyPath, removed_paths: list[KeyPath]) -> bool:
    return any(
        path[: len(key_path)] == key_path or key_path[: len(path)] == path for path in removed_paths
    )


def _is_reported_as_misspelt(key_path: KeyPath, errors: list[Conflict]) -> bool:
    return any(
        path[:-1] == key_path[:-1] and f"mean {key_path[-1]}?" in text for path, text in errors
    )


def _find_path_to_remove(data: Any, key_path: KeyPath) -> KeyPath:
    """The path to remove for an error: its key, or the section that lacks or depends on the key."""
    existing_path: KeyPath = ()
    for key in key_path:
        if not isinstance(data, dict) or key not in data:
            break
        data = data[key]
        existing_path = (*existing_path, key)
    return (
        existing_path[:-1]
        if existing_path and existing_path[-1] in _DISCRIMINATOR_KEYS
        else existing_path
    )


def _remove_key(data: Any, key_path: KeyPath) -> bool:
    for key in key_path[:-1]:
        data = data.get(key, {})
    if not key_path or key_path[-1] not in data:
        return False
    del data[key_path[-1]]
    return True


def _find_missing_topics(data: dict[str, Any]) -> Iterator[Conflict]:
    """Yield errors for missing groups and topics, which only live monitoring requires."""
    groups = data.get("groups")
    if not groups:
        yield ("groups",), 'nothing to watch: add groups: {pumps: {topic: "plant/{asset}"}}'
    for name, group in groups.items() if isinstance(groups, dict) else ():
        if isinstance(group, dict) and group.get("topic", []) == []:
            signals = group.get("signals")
            signal_settings = signals.values() if isinstance(signals, dict) else ()
            if not any(
                isinstance(signal, dict) and "topic" in signal for signal in signal_settings
            ):
                yield ("groups", name, "topic"), 'this is missing: add topic: "plant/{asset}"'


def _normalize_empty_values(
    data: dict[str, Any], annotation: Any, key_path: KeyPath
) -> Iterator[Conflict]:
    """Replace empty sections with {}, and yield an error per empty value, such as `topic: #`."""
    for key, value in list(data.items()):
        child_type = _get_child_type(annotation, key)
        if isinstance(value, dict) and child_type is not None:
            yield from _normalize_empty_values(value, child_type, (*key_path, key))
        elif value is None and key in ("running", "mode") and _get_fields(annotation):
            continue  # null disables the section that an asset inherits from its group
        elif value is None and child_type is not None:
            data[key] = {}
        elif value is None and key in _get_fields(annotation) and key != "topic":
            yield (*key_path, key), "this has no value: write one, or remove the key"


def _get_fields(annotation: Any) -> Mapping[str, Any]:
    is_section = isinstance(annotation, type) and issubclass(annotation, Section)
    return annotation.model_fields if is_section else {}


def _get_child_type(annotation: Any, key: str | int) -> Any:
    """The section or dict type of `key`, or None if its value is a scalar or a list."""
    if get_origin(annotation) is dict:
        return _find_container_type(get_args(annotation)[1])
    field = _get_fields(annotation).get(str(key))
    return _find_container_type(field.annotation) if field else None


@cache
def _find_container_type(annotation: Any) -> Any:
    if get_origin(annotation) is dict:
        return annotation
    return next(
        (member for member in (annotation, *get_args(annotation)) if _get_fields(member)), None
    )


def iterate_keys(annotation: Any = Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and field of each key. NAME replaces user-defined names."""
    # An asset's keys are a subset of its group's keys.
    if get_origin(annotation) is dict and _get_child_type(annotation, "NAME") is not Asset:
        yield from iterate_keys(_get_child_type(annotation, "NAME"), f"{prefix}NAME.")
    for key, field in _get_fields(annotation).items():
        yield prefix + key, field
        yield from iterate_keys(_get_child_type(annotation, key), f"{prefix}{key}.")


def _translate_error(detail: Any) -> Iterator[Conflict]:
    key_path = tuple(key for key in detail["loc"] if key != "[key]")
    error_type, input_value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if isinstance(context.get("error"), ConflictError):
        yield from (((*key_path, *subpath), text) for subpath, text in context["error"].conflicts)
    elif error_type == "value_error":
        yield key_path, str(context["error"])
    elif error_type == "extra_forbidden":
        yield key_path, f"unknown key: {_suggest_key(key_path)}"
    elif error_type == "missing":
        yield key_path, f"this is missing: add {key_path[-1]}"
    elif input_value is None:
        yield key_path, 'this has no value: write one, and quote a "#", which starts a comment'
    else:
        hint = (
            _HINT_BY_ERROR_TYPE[error_type].format_map(context)
            if error_type in _HINT_BY_ERROR_TYPE
            else detail["msg"]
        )
        # Text in place of a whole section may be a URL with its password.
        can_show_input = isinstance(input_value, str | float) and error_type != "model_type"
        yield key_path, f"{repr(input_value) if can_show_input else 'this'} is not possible: {hint}"


def _suggest_key(key_path: KeyPath) -> str:
    annotation: Any = Settings
    for parent_key in key_path[:-1]:
        annotation = _get_child_type(annotation, parent_key)
    key, known_keys = str(key_path[-1]), list(_get_fields(annotation))
    parent_paths = [
        path.rpartition(".")[0] for path, _ in iterate_keys() if f".{path}".endswith(f".{key}")
    ]
    if key in _HINT_BY_UNKNOWN_KEY:
        return _HINT_BY_UNKNOWN_KEY[key]
    if "\xa0" in key:
        return "it has a no-break space, as pasted text often does: type spaces in its place"
    if key.isdecimal():
        return "a comma starts the next key, so write numbers with a decimal point"
    if ":" in key:
        return "put a space after the colon"
    if matches := get_close_matches(
        key.lower(), known_keys, 1, cutoff=0.8 if parent_paths else 0.6
    ):
        return f"did you mean {matches[0]}?"
    if parent_paths:
        return (
            f"it belongs under {' or '.join(parent or 'no other key' for parent in parent_paths)}"
        )
    return f"the keys here are {', '.join(known_keys)}"
