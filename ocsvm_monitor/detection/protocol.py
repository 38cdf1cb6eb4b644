"""What detectors receive, and the interface that each implements. d counts signals."""

from typing import NamedTuple, Protocol

from ocsvm_monitor.numerics.segments import Array, Segments
from ocsvm_monitor.numerics.stack import StructOfArrays


class Batch(NamedTuple):
    """Readings of many assets, one segment per asset."""

    rows: Segments
    model: Array
    """Per row, the index of its parameters in their stack; never decreasing."""
    time: Array
    """Seconds of running."""
    interval: Array
    """Seconds since the reading before; infinite after a gap or a stop."""
    values: Array
    held: Array | None
    """rows x d: the value is a repetition by the monitor, not a measurement."""

    def select(self, rows: Array) -> Batch:
        model, held = self.model[rows], None if self.held is None else self.held[rows]
        columns = self.time[rows], self.interval[rows], self.values[rows]
        return Batch(Segments.from_keys(model), model, *columns, held)


class TrainingSet(NamedTuple):
    """A baseline's rows, oldest first."""

    time: Array
    interval: Array
    values: Array
    withheld: Array
    """rows x d: the value belongs to an alarm, so it is scored but not learned."""
    is_point: Array
    """The row is in the sample that is spread evenly over time."""
    is_adjacent: Array
    """Only exact repetitions lie between the row and the one before it. `interval` is finite."""


class Detector[Training, Input, Parameters: StructOfArrays, State: StructOfArrays, Change](
    Protocol
):
    """Parameters and state are records of arrays, so that one call scores a stack of assets."""

    name: str
    version: int
    """Stored parameters and state of another version are discarded, and fitted again."""
    min_latency_readings: int
    """A fault of any size needs this many readings to reach the limit."""

    def create_parameters(self, width: int) -> Parameters:
        """Parameters that detect nothing."""

    def fit(self, training: Training) -> Parameters: ...

    def create_state(self, width: int) -> State: ...

    def score_batch(self, parameters: Parameters, batch: Input, state: State, /) -> Array:
        """rows x d, where 1 is the limit. Advances `state`, which has one entry per segment."""

    def transfer_state(self, state: State, change: Change) -> None:
        """Expresses one asset's state in terms of the parameters that replace its old ones."""
