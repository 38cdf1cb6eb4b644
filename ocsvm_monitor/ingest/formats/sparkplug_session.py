"""What is known of an edge node's session, and the evidence that a birth was missed.

The field names of these structs are the stored format of the `births` part.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

SEQUENCE_MODULUS = 256
MIN_RATE_WINDOW_SECONDS = 30.0  # so that an initial burst does not inflate the message rate
MAX_RATE_RATIO = 2.0  # of the message rate during an interruption to the mean rate
SEQUENCE_MARGIN = 4  # messages that may be lost during an interruption at any rate

_VALUE_FIELDS = (
    dict.fromkeys(range(1, 9), ("int_value", "long_value"))
    | {9: ("float_value",), 10: ("double_value",)}
    | {11: ("boolean_value",), 12: ("string_value",), 19: ("template_value",)}
)
"""The protobuf fields that may hold a value, by data type."""

type NodeKey = tuple[str, str]
"""The Sparkplug group id and the edge node id."""


class Metric(msgspec.Struct):
    name: str | None
    """None for a metric that is not a measurement."""
    datatype: int
    members: dict[bytes | int, Metric] | None = None
    """The members of a template, by name and by alias."""
    array_length: int = 0
    """Of the latest value, so that bad quality invalidates every item."""


class Device(msgspec.Struct):
    """A device, or the node itself under the device name ""."""

    topic: str
    metrics: dict[bytes | int, Metric]
    """By name and by alias. Empty if no birth was received."""
    names: tuple[str, ...]
    cost: int
    birth_timestamp: int = 0
    """From the payload, in epoch milliseconds."""
    birth_arrival: float = 0.0
    has_aliases: bool = False

    def discard_aliases(self) -> None:
        self.metrics, self.has_aliases = _remove_aliases(self.metrics), False


class Node(msgspec.Struct):
    bd_seq: int | None = None
    sequence: int | None = None
    devices: dict[str, Device] = msgspec.field(default_factory=dict)
    message_count: int = 0
    first_arrival: float = 0.0
    last_arrival: float = 0.0

    def is_sequence_reset(self, sequence: int, arrival: float) -> bool:
        """Whether `sequence` decreased, and the node's message rate cannot explain a wrap."""
        if self.sequence is None or sequence > self.sequence:
            return False
        window_seconds = max(self.last_arrival - self.first_arrival, MIN_RATE_WINDOW_SECONDS)
        expected_count = self.message_count / window_seconds * max(arrival - self.last_arrival, 0)
        step = sequence - self.sequence + SEQUENCE_MODULUS
        return step > MAX_RATE_RATIO * expected_count + SEQUENCE_MARGIN


def contradicts_birth(metrics: Any, declared: dict[bytes | int, Metric]) -> bool:
    """Whether a metric has an undeclared alias, or another name or type than `declared`."""
    for metric in metrics:
        if not metric.HasField("alias"):
            continue
        declaration = declared.get(metric.alias)
        if declaration is None:
            return True
        if metric.name and getattr(declared.get(metric.name), "name", "") != declaration.name:
            return True
        value_field = metric.WhichOneof("value")
        if metric.datatype not in (0, declaration.datatype) or (
            value_field and value_field not in _VALUE_FIELDS.get(declaration.datatype, value_field)
        ):
            return True
    return False


def _remove_aliases(metrics: dict[bytes | int, Metric]) -> dict[bytes | int, Metric]:
    return {
        key: replace(metric, members=metric.members and _remove_aliases(metric.members))
        for key, metric in metrics.items()
        if isinstance(key, bytes)
    }
