"""Converts the metrics of a Sparkplug message to declarations and to rows."""

from collections.abc import Iterator
from typing import Any

from ocsvm_monitor.ingest.cache import ENTRY_BYTES
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.fields import MAX_DEPTH, Flattener
from ocsvm_monitor.ingest.formats import sparkplug_payload as wire
from ocsvm_monitor.ingest.formats.base import RowAccumulator
from ocsvm_monitor.ingest.formats.sparkplug_session import Metric
from ocsvm_monitor.ingest.routes import Route
from ocsvm_monitor.ingest.times import NO_TIME
from ocsvm_monitor.ingest.values import MAX_NAME_LENGTH

LIVE_FLAGS = frozenset({"on_change"})

_HISTORICAL_FLAGS = LIVE_FLAGS | {"historical"}
_BD_SEQ_NAME = b"bdSeq"
_NON_MEASUREMENT_PREFIXES = (_BD_SEQ_NAME, b"Node Control/", b"Device Control/", b"Properties/")


class MetricReader:
    """Converts the metrics of one message to rows."""

    __slots__ = (
        "_asset",
        "_flatten",
        "_historical_rows",
        "_is_birth",
        "_live_rows",
        "has_unknown_alias",
        "undeclared_names",
    )

    def __init__(
        self, route: Route, arrival: float, asset: str | None, is_birth: bool, flatten: Flattener
    ) -> None:
        self._live_rows = RowAccumulator(route, arrival, LIVE_FLAGS)
        self._historical_rows: RowAccumulator | None = None
        self._asset = asset
        self._is_birth = is_birth
        self._flatten = flatten
        self.has_unknown_alias = False
        self.undeclared_names: list[str] = []

    def read_metrics(
        self,
        metrics: Any,
        declared: dict[bytes | int, Metric],
        time: float,
        is_parent_historical: bool = False,
        is_parent_usable: bool = True,
        prefix: str = "",
    ) -> None:
        for metric in metrics[:]:  # slicing a protobuf container is faster than iterating over it
            declaration = declared.get(metric.name or metric.alias)
            if declaration is None:
                if not metric.name:
                    self.has_unknown_alias = True
                    continue
                declaration = declare_metrics([metric], prefix, self.undeclared_names, 1)[
                    metric.name
                ]
            if declaration.name is None:
                continue
            is_historical = is_parent_historical or metric.is_historical
            # A birth reports current values, but a metric's timestamp is that of its last change.
            use_birth_time = self._is_birth and not is_historical and time is not NO_TIME
            metric_time = time if use_birth_time else metric.timestamp or time
            is_usable = is_parent_usable and not metric.is_null
            if is_usable and metric.HasField("properties"):
                is_usable = wire.has_good_quality(metric.properties)
            value_field = metric.WhichOneof("value")
            rows = self._get_historical_rows() if is_historical else self._live_rows
            if value_field == "template_value":
                members = metric.template_value.metrics
                self.read_metrics(
                    members,
                    declaration.members or {},
                    metric_time,
                    is_historical,
                    is_usable,
                    f"{declaration.name}.",
                )
            elif not is_usable:
                nulls: dict[str, Any] = {}
                for name, leaf in _get_leaves(declaration):
                    if leaf.array_length:
                        self._flatten(name, [None] * leaf.array_length, nulls)
                    else:
                        nulls[name] = None
                rows.add_values(self._asset, metric_time, nulls)
            elif value_field:
                value = getattr(metric, value_field)
                if not declaration.datatype and wire.is_ambiguous(value, value_field):
                    value = None
                elif type(value) is not float:
                    value = wire.convert_value(value, declaration.datatype)
                if type(value) is list:
                    declaration.array_length = len(value)
                    items: dict[str, Any] = {}
                    self._flatten(declaration.name, value, items)
                    rows.add_values(self._asset, metric_time, items)
                else:
                    rows.add_value(self._asset, metric_time, declaration.name, value)

    def _get_historical_rows(self) -> RowAccumulator:
        self._historical_rows = self._historical_rows or RowAccumulator(
            self._live_rows.route, self._live_rows.arrival, _HISTORICAL_FLAGS
        )
        return self._historical_rows

    def flush(self) -> None:
        if self._historical_rows:
            self._historical_rows.flush()
        self._live_rows.flush()


def _get_leaves(metric: Metric) -> Iterator[tuple[str, Metric]]:
    if metric.members is None and metric.name:
        yield metric.name, metric
    for key, member in (metric.members or {}).items():
        if isinstance(key, bytes):
            yield from _get_leaves(member)


def declare_metrics(
    metrics: Any, prefix: str, names: list[str], depth: int
) -> dict[bytes | int, Metric]:
    """Returns a birth's metrics by name and by alias. Appends the signal names to `names`."""
    if depth > MAX_DEPTH:
        raise PayloadError("too_deep", f"templates are nested over {MAX_DEPTH} deep")
    declared: dict[bytes | int, Metric] = {}
    for metric in metrics:
        # One character over MAX_NAME_LENGTH is enough for the name to be rejected later.
        name = (prefix + metric.name.decode(errors="replace"))[: MAX_NAME_LENGTH + 1]
        declaration = Metric(name, metric.datatype, None)
        if (
            not metric.name
            or metric.name.startswith(_NON_MEASUREMENT_PREFIXES)
            or metric.datatype == wire.DATE_TIME_DATATYPE
            or metric.template_value.is_definition
        ):
            declaration.name = None
        elif metric.HasField("template_value"):
            declaration.members = declare_metrics(
                metric.template_value.metrics, f"{name}.", names, depth + 1
            )
        else:
            names.append(name)
        declaration = declared.setdefault(metric.name, declaration)
        if metric.HasField("alias"):
            declared[metric.alias] = declaration
    return declared


def compute_cost(metrics: dict[bytes | int, Metric]) -> int:
    """Returns the metric count, in which a metric with a long name counts as several."""
    return sum(
        1 + (len(key) + len(metric.name or "")) // ENTRY_BYTES + compute_cost(metric.members or {})
        for key, metric in metrics.items()
        if isinstance(key, bytes)
    )


def get_bd_seq(message: Any) -> int | None:
    for metric in message.metrics:
        if metric.name == _BD_SEQ_NAME:
            return int(metric.long_value or metric.int_value)
    return None
