"""Structs of arrays, stacked along a first axis so that one call processes many assets.

Arrays of different sizes are padded with zeros, so every field is defined such that zero has no
effect: a coefficient of 0, an inverse limit of 0.
"""

from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import astuple

from ocsvm_monitor.numerics.segments import Array


class StructOfArrays(msgspec.Struct, gc=False):
    """Every field is an array, a nested struct, or a dict of them."""

    def take(self, index: Array | int | None) -> Self:
        """A copy of the slots `index` of a stack. With None, one record as a stack of one."""
        if isinstance(index, np.ndarray):
            return type(self)(
                *[
                    field_value.take(index, 0)
                    if type(field_value) is np.ndarray
                    else _take_field(field_value, index)
                    for field_value in astuple(self)
                ]
            )
        return type(self)(*[_take_field(field_value, index) for field_value in astuple(self)])

    def assign(self, slots: Array | slice, other: Self) -> None:
        """Writes `other` to `slots`: the inverse of `take`."""
        for stack, field_value in zip(astuple(self), astuple(other), strict=True):
            if type(stack) is np.ndarray:
                stack[slots] = field_value
            elif isinstance(stack, dict):
                for key, record in stack.items():
                    record.assign(slots, field_value[key])
            else:
                stack.assign(slots, field_value)

    def store_record(self, slot: int, record: Self) -> None:
        """Stores one record, growing the stack as needed."""
        for name in self.__struct_fields__:
            stack, field_value = getattr(self, name), getattr(record, name)
            if type(stack) is dict:
                for key, nested_stack in stack.items():
                    nested_stack.store_record(slot, field_value[key])
                continue
            if type(stack) is not np.ndarray:
                stack.store_record(slot, field_value)
                continue
            shape = stack.shape[1:]
            if slot >= len(stack) or field_value.shape != shape:
                slot_count = len(stack) if slot < len(stack) else slot + 1 + slot // 3
                shape = tuple(map(max, field_value.shape, shape, strict=True))
                stack = pad_array(stack, (slot_count, *shape))
                field_value = pad_array(field_value, shape)
                setattr(self, name, stack)
            stack[slot] = field_value

    def copy_columns(self, other: Self) -> Self:
        """Copies the signals that both records have from `other`, whose signal count may differ.

        An array that depends on the signal count must have the signals on its last axis.
        """
        pairs = zip(self.get_arrays().values(), other.get_arrays().values(), strict=True)
        for target, source in pairs:
            common = tuple(slice(size) for size in np.minimum(target.shape, source.shape))
            target[common] = source[common]
        return self

    def iterate_arrays(self, prefix: str = "") -> Iterator[tuple[str, StructOfArrays, str]]:
        """For each array: its dotted path, the record that holds it, and the field's name."""
        for name, field_value in zip(self.__struct_fields__, astuple(self), strict=True):
            if isinstance(field_value, StructOfArrays):
                yield from field_value.iterate_arrays(f"{prefix}{name}.")
            elif isinstance(field_value, dict):
                for key, record in field_value.items():
                    yield from record.iterate_arrays(f"{prefix}{name}.{key}.")
            else:
                yield prefix + name, self, name

    def get_arrays(self) -> dict[str, Array]:
        return {path: getattr(owner, name) for path, owner, name in self.iterate_arrays()}


def _take_field(field_value: Any, index: Array | int | None) -> Any:
    if isinstance(field_value, StructOfArrays):
        return field_value.take(index)
    if isinstance(field_value, dict):
        return {key: record.take(index) for key, record in field_value.items()}
    return np.array(field_value)[None] if index is None else np.array(field_value[index])


def convert_to_slice(slots: Array) -> Array | slice:
    """Converts increasing `slots` to a slice if they are contiguous, for faster assignment."""
    first, last = slots.item(0), slots.item(-1)
    return slice(first, last + 1) if last - first + 1 == len(slots) else slots


def pad_array(array: Array, shape: tuple[int, ...], fill: float = 0) -> Array:
    if array.shape == shape:
        return array
    result = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result


def gather_rows(table: Array, index: Array) -> Array:
    """`table[index]` for a sorted index; one row, which broadcasts, if the index is constant."""
    if index.item(0) == index.item(-1):
        index = index[:1]
    # `take` is faster, but it would first copy the whole of a non-contiguous table.
    return table.take(index, axis=0) if table.flags.c_contiguous else table[index]


def create_zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def invert_positive(values: Array, where: Array | bool = True) -> Array:
    """1 / values, with 0 (disabled) outside `where` and where a value is not positive."""
    is_usable = where & (values > 0)
    return np.where(is_usable, 1 / np.where(is_usable, values, 1), 0).astype(np.float32)
