"""An asset's incomplete reading: the latest value of each signal, and which values are new."""

import math
from array import array
from collections.abc import Mapping, Sequence

from ocsvm_monitor.alignment.arrival_statistics import CadenceEstimator
from ocsvm_monitor.alignment.layout import ColumnMapping, Layout, get_columns, intern_layout
from ocsvm_monitor.alignment.reading_buffer import CompletedReading
from ocsvm_monitor.alignment.signal_gaps import DropoutDetector


class SharedSignals:
    """The signals that every asset of a group takes from one topic."""

    def __init__(self) -> None:
        self.version = 0
        self.signals_per_asset = 0
        # Per signal, its value and the version at which it was measured (0 if it was retained).
        self.values: dict[str, tuple[float, int]] = {}

    def configure(self, signals: Sequence[str], signals_per_asset: int) -> None:
        """Drop the values of signals not in `signals`. `x.rms` belongs to the waveform `x`."""
        self.signals_per_asset = signals_per_asset
        for name in list(self.values):
            if name not in signals and name.rpartition(".")[0] not in signals:
                del self.values[name]

    def set_value(self, signal: str, value: float, *, is_retained: bool) -> None:
        is_known = signal in self.values
        if (is_known and not is_retained) or (
            not is_known and len(self.values) < self.signals_per_asset
        ):
            self.version += 1
            self.values[signal] = (value, 0 if is_retained else self.version)


class PartialReading:
    __slots__ = (
        "_completed",
        "_shared_version",
        "asset",
        "cadence",
        "completed_time",
        "dropout",
        "emitted_layout",
        "fresh_mask",
        "labels",
        "layout",
        "repeated_mask",
        "shared_mask",
        "shared_signals",
        "state_mask",
        "state_signals",
        "time",
        "values",
    )

    def __init__(
        self,
        group: str,
        asset: str,
        shared_signals: SharedSignals,
        completed: list[CompletedReading],
    ) -> None:
        self.asset = asset
        self.layout: Layout = intern_layout(group, ())
        self.emitted_layout: Layout | None = None
        self.labels: Mapping[str, str] = {}
        self.values = array("d")
        self.fresh_mask = 0
        # Signals whose previous sample was resent: not fresh, but not a dropout either.
        self.repeated_mask = 0
        # Signals that are copied from `shared_signals`. A reading never waits for them.
        self.shared_mask = 0
        # The `running` and `mode` signals, which are constant for long periods.
        self.state_signals: tuple[str, ...] = ()
        self.state_mask = 0
        self.time = self.completed_time = -math.inf
        self.dropout = DropoutDetector()
        self.cadence = CadenceEstimator()
        self.shared_signals = shared_signals
        self._shared_version = 0
        self._completed = completed

    @property
    def live_mask(self) -> int:
        """The signals that are neither shared nor in a dropout."""
        return self.layout.mask & ~(self.dropout.dropout_mask | self.shared_mask)

    def widen(self, signals: tuple[str, ...]) -> None:
        self.layout = intern_layout(self.layout.group, self.layout.signals + signals)
        self.values.extend([math.nan] * len(signals))
        self.dropout.widen(len(self.values))
        column_by_signal = self.layout.column_by_signal
        self.state_mask = sum(
            {1 << column_by_signal[name] for name in self.state_signals if name in column_by_signal}
        )

    def write(self, mapping: ColumnMapping, time: float, row: bytes) -> None:
        row_values = array("d", row)
        if mapping.is_identity and len(row_values) > 1:
            self.values = row_values
        else:
            values = self.values
            for column, value in zip(mapping.columns, row_values, strict=False):
                if values[column] == value:
                    self.dropout.record_unchanged(1 << column)
                values[column] = value
        if time > self.time:
            self.time = time
        self.fresh_mask |= mapping.mask

    def complete(self, time: float) -> None:
        if self.shared_signals.version != self._shared_version:
            self._copy_shared_signals()
        if time < self.completed_time:
            time = self.completed_time
        held_mask = self.layout.mask & ~self.fresh_mask
        if self.fresh_mask:
            dropout_mask = self.dropout.record_reading(
                held_mask & ~self.repeated_mask, time, self.values, self.state_mask
            )
            if dropout_mask:
                self.invalidate(dropout_mask)
            self.cadence.record_reading(time, self.fresh_mask & ~self.shared_mask, len(self.values))
        self._completed.append((self, time, self.values.tobytes(), held_mask))
        self.completed_time = time
        self.time = -math.inf
        self.fresh_mask = self.repeated_mask = 0

    def invalidate(self, mask: int) -> None:
        for column in get_columns(mask):
            self.values[column] = math.nan

    def _copy_shared_signals(self) -> None:
        new_signals = tuple(
            signal
            for signal in self.shared_signals.values
            if signal not in self.layout.column_by_signal
        )
        if new_signals:
            self.widen(
                new_signals[: max(self.shared_signals.signals_per_asset - len(self.values), 0)]
            )
        for signal, (value, measured_version) in self.shared_signals.values.items():
            if (column := self.layout.column_by_signal.get(signal)) is None:
                continue
            self.shared_mask |= 1 << column
            if measured_version > self._shared_version:
                self.fresh_mask |= 1 << column
                if self.values[column] == value:
                    self.dropout.record_unchanged(1 << column)
            if (self.fresh_mask | ~self.dropout.dropout_mask) >> column & 1:
                self.values[column] = value
        self._shared_version = self.shared_signals.version
