"""Converts raw device values to numbers and category names."""

import math
import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ocsvm_monitor.ingest.samples import Floats

MAX_NAME_LENGTH = 256  # characters, of an asset, a signal or a category

_NUMBER_TYPES = (float, int)
_BOOLEAN_WORDS = {"on": 1.0, "true": 1.0, "yes": 1.0, "off": 0.0, "false": 0.0, "no": 0.0}
_MISSING_CATEGORY_WORDS = frozenset({"", "nan", "null", "unavailable"})
_BRACKETED_NUMBER = re.compile(r"\[([^\[\],]+)\]")
_INTEGRAL_DECIMAL = re.compile(r"(-?\d+)\.0+")


def to_number(value: object) -> float:
    """Returns a finite number for `21.5`, `" 1e3"`, `"ON"` or `True`, and otherwise NaN."""
    if isinstance(value, str):
        # float() accepts "2024_01", which devices never intend as a number.
        if "_" in value:
            return math.nan
    elif not isinstance(value, _NUMBER_TYPES):
        return math.nan
    try:
        number = float(value)
    except ValueError, OverflowError:
        if type(value) is not str:
            return math.nan
        # Modbus gateways send a register as the text of a one-item list.
        if match := _BRACKETED_NUMBER.fullmatch(value):
            return to_number(match[1])
        return _BOOLEAN_WORDS.get(value.strip().lower(), math.nan)
    return number if math.isfinite(number) else math.nan


def to_numbers(values: Sequence[Any]) -> Floats:
    """Applies `to_number` to each of `values`."""
    try:
        numbers = pack_floats(values)
    except struct.error, OverflowError:
        numbers = pack_floats(_to_floats(values))
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def _to_floats(values: Sequence[Any]) -> list[float]:
    with suppress(TypeError, ValueError):
        if "_" not in "".join(values):  # fast path for all-text input, such as bare values
            return list(map(float, values))
    return [value if type(value) is float else to_number(value) for value in values]


def pack_floats(numbers: Sequence[float]) -> Floats:
    """Builds an array several times faster than `np.array`. Raises on non-numeric items."""
    return np.frombuffer(bytearray(struct.Struct(f"{len(numbers)}d").pack(*numbers)))


def to_name(value: object) -> str | None:
    """Normalizes `value` to a name: 3, 3.0 and "3.0" all give "3". None if it is invalid."""
    if isinstance(value, str):
        text = value.strip()
    elif isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        text = str(value).lower()
    else:
        return None
    integer_match = _INTEGRAL_DECIMAL.fullmatch(text) if ".0" in text else None
    return (
        (integer_match[1] if integer_match else text) if 0 < len(text) <= MAX_NAME_LENGTH else None
    )


def to_category_text(value: object) -> str | None:
    """Returns the category name of `value`, or None if it is missing. `ON` stays `ON`."""
    text = to_name(value)
    if text is None or text.lower() in _MISSING_CATEGORY_WORDS:
        return None
    return text.lower() if text.lower() in ("true", "false") else text
