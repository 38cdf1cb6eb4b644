"""Encodes user-supplied text as valid Prometheus labels, without collisions."""

import re
from collections.abc import Mapping

# UTF-8 cannot encode a lone surrogate, so it is escaped as `\ud800`. In text that already looks
# like such an escape, the backslash is escaped as `\u005c`, or two assets could share a series.
_UNENCODABLE = re.compile(r"[\ud800-\udfff]|\\(?=u(?:d[89a-f][0-9a-f]{2}|005c))")
_NEEDS_ESCAPE = re.compile(r'[\ud800-\udfff\\"\n]')
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_INVALID_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9_]")
_RESERVED_NAMES = frozenset(
    {"group", "asset", "url", "job", "instance", "le", "quantile"}
    # Alerts inherit the asset's labels. Prometheus, Grafana and the rules in deploy/ set these.
    | {"alertname", "alertstate", "grafana_folder", "severity", "problem"}
    | {"kind", "signal", "note", "unit", "escalation_number"}
)


def escape_surrogates(text: str) -> str:
    return _UNENCODABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def format_label(name: str, value: str) -> str:
    if _NEEDS_ESCAPE.search(value):
        value = escape_surrogates(value).translate(_ESCAPES)
    return f'{name}="{value}"'


def format_user_labels(labels: Mapping[str, str]) -> str:
    """Formats each label with a leading comma. Reserved and invalid names are renamed."""
    renamed: dict[str, str] = {}
    for original_name, value in sorted(labels.items()):
        name = _INVALID_NAME_CHARACTER.sub("_", original_name)
        if not name or name in _RESERVED_NAMES or name[0].isdigit() or name.startswith("__"):
            name = f"label_{name}"
        while name in renamed:
            name += "_"
        renamed[name] = value
    return "".join([f",{format_label(name, value)}" for name, value in renamed.items()])
