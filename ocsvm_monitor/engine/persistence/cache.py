"""Fitted parameters and filter state, stored by the paths of their arrays.

No array is named here. The expected shapes come from blank records, and whatever does not match
them raises InputError: assets share stacked arrays, so one wrong shape would break all of them.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple

from ocsvm_monitor.detection import pointwise
from ocsvm_monitor.detection.model import Model, ModelParameters, get_version
from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.codec import (
    NUMBER_TYPES,
    check_floats,
    decode,
    encode,
    require_valid,
)
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import StructOfArrays

_ALIGNMENT_BYTES = 8


class _DecodePlan(NamedTuple):
    blank: StructOfArrays
    arrays: list[tuple[tuple[int, ...], np.dtype[Any], int]]
    """Shape, dtype and offset."""
    byte_count: int


def store_arrays(record: StructOfArrays) -> schema.ArraySet:
    arrays = record.get_arrays()
    data = (array.tobytes() + bytes(-array.nbytes % _ALIGNMENT_BYTES) for array in arrays.values())
    return schema.ArraySet(
        version=get_version(), layout=_encode_layout(arrays), data=b"".join(data)
    )


def restore_arrays[R: StructOfArrays](
    stored: schema.ArraySet, create: Callable[[int], R], width: int, *, has_free_axes: bool
) -> R:
    """`create` makes a blank record for a signal count."""
    if stored.version != get_version():
        raise InputError("it was fitted by another version of the detection method")
    plan = _create_plan(stored.layout, create, width, has_free_axes)
    require_valid(len(stored.data) == plan.byte_count, "array size")
    buffer = np.frombuffer(stored.data, np.uint8).copy()
    arrays = [np.ndarray(shape, dtype, buffer, offset) for shape, dtype, offset in plan.arrays]
    record: R = _assemble_record(plan.blank, iter(arrays))
    return record


def check_shapes(model: Model) -> None:
    """Raises InputError for tables that `decode_model` would reject."""
    _create_plan(
        _encode_layout(model.tables.get_arrays()), ModelParameters.create, len(model.typical), True
    )


def _encode_layout(arrays: dict[str, Array]) -> bytes:
    return encode([(path, array.dtype.str, array.shape) for path, array in arrays.items()])


@lru_cache(maxsize=512)
def _create_plan(
    layout: bytes, create: Callable[[int], StructOfArrays], width: int, has_free_axes: bool
) -> _DecodePlan:
    """A free axis, such as the regimes, has 0 or 1 entries in a blank record of any width.

    Within one record, the first such axis of each array must agree with the others of its size.
    """
    entries = decode(layout, list[tuple[str, str, tuple[int, ...]]])
    blank, blank_arrays, wider_arrays = _create_blanks(create, width)
    require_valid([entry[0] for entry in entries] == list(blank_arrays), "list of arrays")
    arrays, offset, free_sizes = [], 0, dict[tuple[str, int], int]()
    for path, dtype_name, shape in entries:
        expected, dtype = blank_arrays[path], NUMBER_TYPES.get(dtype_name)
        if dtype is None or dtype.kind != expected.dtype.kind or len(shape) != expected.ndim:
            raise InputError(f"the saved array {path} is {dtype_name}{list(shape)}")
        seen = set()
        for size, blank_size, wider_size in zip(
            shape, expected.shape, wider_arrays[path].shape, strict=True
        ):
            is_valid = size == blank_size
            if has_free_axes and blank_size == wider_size <= 1:
                key = path.rpartition(".")[0], blank_size
                is_valid = size >= blank_size and (
                    key in seen or free_sizes.setdefault(key, size) == size
                )
                seen.add(key)
            if not is_valid:
                raise InputError(f"the saved array {path} has the invalid shape {list(shape)}")
        arrays.append((shape, dtype, offset))
        offset += math.prod(shape) * dtype.itemsize
        offset += -offset % _ALIGNMENT_BYTES
    return _DecodePlan(blank, arrays, offset)


@lru_cache(maxsize=32)
def _create_blanks(
    create: Callable[[int], StructOfArrays], width: int
) -> tuple[StructOfArrays, dict[str, Array], dict[str, Array]]:
    blank = create(width)
    return blank, blank.get_arrays(), create(width + 1).get_arrays()


def _assemble_record(blank: Any, arrays: Iterator[Array]) -> Any:
    if isinstance(blank, dict):
        return {key: _assemble_record(record, arrays) for key, record in blank.items()}
    return type(blank)(
        *[
            next(arrays) if type(part) is np.ndarray else _assemble_record(part, arrays)
            for part in astuple(blank)
        ]
    )


def encode_model(model: Model) -> bytes:
    stored = schema.Model(
        tables=store_arrays(model.tables),
        typical=model.typical,
        left_out=model.left_out,
        config_fingerprint=model.config_fingerprint,
        support_vector_count=model.support_vector_count,
        pointwise=model.pointwise,
    )
    # A copy, since the encoder leaves spare capacity behind what it wrote.
    return bytes(memoryview(encode(stored)))


def decode_model(data: bytes, signal_count: int) -> Model:
    """A model may lack the signals that appeared after its fit."""
    stored = decode(data, schema.Model)
    width = len(check_floats(stored.typical, "model width", range(1, signal_count + 1)))
    require_valid(all(0 <= column < width for column in stored.left_out), "left_out column")
    model = Model(
        tables=restore_arrays(stored.tables, ModelParameters.create, width, has_free_axes=True),
        typical=stored.typical,
        left_out=stored.left_out,
        config_fingerprint=stored.config_fingerprint,
        support_vector_count=stored.support_vector_count,
        pointwise=stored.pointwise,
    )
    if model.pointwise is not None:
        try:
            pointwise.score_pointwise(model, np.zeros((1, width)))
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"the saved estimator cannot score a reading: {error}") from error
    return model


def is_current_model(data: bytes) -> bool:
    try:
        return decode(data, schema.Model).tables.version == get_version()
    except InputError:
        return False
