"""Records as MessagePack, with each array as its dtype, shape and raw data."""

from typing import Any

import msgspec
import numpy as np

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.numerics.segments import Array

NUMBER_TYPES = {np.dtype(code).str: np.dtype(code) for code in "?bBhHiIqQefd"}


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    raise NotImplementedError(type(value))


def _decode_array(_type: Any, value: Any) -> Array:
    dtype, shape, data = value
    if dtype not in NUMBER_TYPES or not isinstance(data, bytes):
        raise ValueError(f"an array has the unsupported dtype {dtype!r}")
    array: Array = np.frombuffer(data, NUMBER_TYPES[dtype]).reshape(shape)
    return array.copy()


encode = msgspec.msgpack.Encoder(enc_hook=_encode_array).encode
_decoders: dict[Any, msgspec.msgpack.Decoder[Any]] = {}


def decode[T](data: bytes, record_type: type[T]) -> T:
    if record_type not in _decoders:
        _decoders[record_type] = msgspec.msgpack.Decoder(record_type, dec_hook=_decode_array)
    try:
        record: T = _decoders[record_type].decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"the saved data cannot be read: {error}") from error
    return record


def require_valid(condition: object, field: str) -> None:
    if not condition:
        raise InputError(f"the saved data has an invalid {field}")


def check_floats(array: Array, field: str, *shape: int | range | None) -> Array:
    """Returns `array`. Each axis has the given size, a size in the given range, or any size."""
    is_valid = array.dtype.kind == "f" and array.ndim == len(shape)
    for size, expected in zip(array.shape, shape, strict=False):
        is_valid &= size in expected if isinstance(expected, range) else expected in (None, size)
    if not is_valid:
        raise InputError(f"the saved data has an invalid {field}: {array.dtype}{list(array.shape)}")
    return array
