"""Option validation. An option's annotation declares its permitted values; msgspec checks them.

The aliases are assignments, not `type` statements, because `_describe_type` inspects them.
"""

import sys
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta

_MAX_FLOAT = sys.float_info.max  # As an upper bound, it excludes infinity.

Positive = Annotated[float, Meta(gt=0, le=_MAX_FLOAT, description="a number above 0")]
NonNegative = Annotated[float, Meta(ge=0, le=_MAX_FLOAT, description="a number of at least 0")]
UnitInterval = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
IterationCount = Annotated[int, Meta(ge=1, le=10**12)]


class OptionError(ValueError):
    """An invalid option. `option` is its name."""

    def __init__(self, option: str, message: str = "") -> None:
        super().__init__(option, message)
        self.option, self.message = option, message

    def __str__(self) -> str:
        return self.message


def validate_option(option: str, value: object, annotation: Any) -> Any:
    """Returns `value` in built-in types. Raises OptionError unless it matches `annotation`."""
    value = convert_to_builtins(value)
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        message = f"{option} must be {_describe_type(annotation)}, not {value!r}"
        raise OptionError(option, message) from None
    return value


def convert_to_builtins(value: object) -> object:
    """Converts numbers to built-in types and collections to tuples, which JSON can hold."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, float | Decimal | Fraction):
        return float(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | dict):
        return tuple(convert_to_builtins(item) for item in value)
    return value


def _describe_type(annotation: Any) -> str:
    """All permitted values; msgspec's message names only the first constraint that failed."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is bool:
        return "true or false"
    if origin is Literal:
        return f"one of {', '.join(arguments)}"
    if origin is Annotated:
        meta: Meta = arguments[1]
        return meta.description or f"a whole number from {meta.ge} to {meta.le:,}"
    return ", or ".join(_describe_type(member) for member in arguments if member is not NoneType)
