"""Assets with similar signal counts, held as a struct of arrays and scored together.

Columns beyond an asset's signals are padding, treated like signals that its model does not have.
"""

from collections.abc import Sequence

import numpy as np

from ocsvm_monitor.detection import transfer
from ocsvm_monitor.detection.constants import CONFIRMED_RUN_LENGTH
from ocsvm_monitor.detection.detectors import MISSING, STUCK
from ocsvm_monitor.detection.detectors.missing_value import MissingState
from ocsvm_monitor.detection.model import DetectionState, Model, ModelParameters
from ocsvm_monitor.detection.preprocessing.regression import exclude_predictors
from ocsvm_monitor.engine.alarms.tracker import TrackerState
from ocsvm_monitor.engine.assets import slots
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.slots import AlarmFlags, LatestResult, ScoringRules
from ocsvm_monitor.engine.baseline import admission, buffer, operating_time
from ocsvm_monitor.engine.baseline.buffer import BaselineBuffer
from ocsvm_monitor.engine.baseline.operating_time import UNREACHABLE_TARGET, Progress, TimingState
from ocsvm_monitor.numerics.segments import Array
from ocsvm_monitor.numerics.stack import StructOfArrays, pad_array

PEAK_BUCKET_SECONDS, PEAK_BUCKET_COUNT = 5.0, 13  # the last minute, and the bucket being filled


class SlotState(StructOfArrays):
    """The state that moves with an asset between tables. The field names are stored keys."""

    pulse: TimingState
    state: DetectionState
    missing: MissingState
    tracker: TrackerState
    latest: LatestResult

    @classmethod
    def create(cls, width: int) -> SlotState:
        states = DetectionState.create(width), MISSING.create_state(width)
        return cls(
            TimingState.create(), *states, TrackerState.create(width), LatestResult.create(width)
        )

    def resize_columns(self, width: int) -> SlotState:
        return (
            self if len(self.latest.values) == width else SlotState.create(width).copy_columns(self)
        )


class AssetTable:
    def __init__(self, first_asset: Asset, width: int) -> None:
        self.width = width
        self.assets: list[Asset | None] = []
        self.names: list[str] = []
        self.signals: list[tuple[str, ...]] = []
        self._free_slots: list[int] = []
        self.parameters = ModelParameters.create(width).take(None)
        self.rules, self.running_condition = (
            ScoringRules.from_asset(first_asset, width).take(None),
            slots.create_running_condition(first_asset).take(None),
        )
        self.flags = AlarmFlags.from_asset(first_asset).take(None)
        self._slot_states = slot_states = SlotState.create(width).take(None)
        self.timing, self.state, self.missing = (
            slot_states.pulse,
            slot_states.state,
            slot_states.missing,
        )
        self.tracker, self.latest = slot_states.tracker, slot_states.latest
        self.progress, self.fit_target = Progress.create().take(None), UNREACHABLE_TARGET.take(None)
        self.baseline_buffer = BaselineBuffer.create(width, buffer.choose_depth(1, width)).take(
            None
        )
        self.severity_peaks = np.zeros((1, PEAK_BUCKET_COUNT))
        self.has_running_or_mode = False
        """Whether any asset has had `running` or `mode`."""
        self._peak_bucket = 0

    @property
    def is_empty(self) -> bool:
        return len(self._free_slots) == len(self.assets)

    def get_asset(self, slot: int) -> Asset:
        asset = self.assets[slot]
        assert asset is not None
        return asset

    def add_asset(self, asset: Asset, slot_state: SlotState) -> None:
        depth = self._resize_baseline_buffer(len(self.assets) + (not self._free_slots))
        slot = asset.slot = self._free_slots.pop() if self._free_slots else len(self.assets)
        self.assets[slot : slot + 1], self.names[slot : slot + 1] = [asset], [asset.name]
        self.signals[slot : slot + 1] = [asset.signals]
        self._slot_states.store_record(slot, slot_state.resize_columns(self.width))
        self.baseline_buffer.store_record(slot, BaselineBuffer.create(self.width, depth))
        self.progress.store_record(slot, asset.mode_state.training_data.progress)
        self.severity_peaks = pad_array(
            self.severity_peaks, (len(self.timing.time), PEAK_BUCKET_COUNT)
        )
        self.severity_peaks[slot] = 0
        self.flags.store_record(slot, AlarmFlags.from_asset(asset))
        self.refresh_slot(asset)

    def _resize_baseline_buffer(self, asset_count: int) -> int:
        """Reduces the buffer's depth as `asset_count` grows, and returns that depth."""
        depth = buffer.choose_depth(asset_count, self.width)
        if depth < self.baseline_buffer.rows.shape[1]:
            for asset in filter(None, self.assets):
                self.flush_baseline_buffer(asset)
            self.baseline_buffer.rows = self.baseline_buffer.rows[:, :depth].copy()
        return depth

    def get_slot_state(self, asset: Asset) -> SlotState:
        return self._slot_states.take(asset.slot).resize_columns(len(asset.signals))

    def remove_asset(self, asset: Asset) -> SlotState:
        self.flush_training_data(asset)
        self.assets[asset.slot] = None
        self._free_slots.append(asset.slot)
        return self.get_slot_state(asset)

    def refresh_slot(self, asset: Asset) -> None:
        """Updates the asset's slot from its settings, model and alarms."""
        slot, model = asset.slot, asset.mode_state.model
        self.rules.store_record(slot, rules := ScoringRules.from_asset(asset, self.width))
        self.running_condition.store_record(slot, slots.create_running_condition(asset))
        self.has_running_or_mode |= bool(
            asset.settings.running or asset.settings.mode or asset.cycle
        )
        flags = AlarmFlags.from_asset(asset)
        flags.unreported = self.flags.unreported[slot] & flags.kinds
        self.flags.store_record(slot, flags)
        self.fit_target.store_record(slot, _compute_fit_target(asset))
        self._restore_sensor_faults(asset)
        if model is None:
            self.latest.score[slot] = self.latest.severity[slot] = np.nan
            return
        self.parameters.store_record(slot, model.tables)
        self.parameters.is_watched[slot] &= rules.can_alarm
        is_excluded = (rules.is_deviating | self.tracker.is_broken[slot])[: len(model.typical)]
        if is_excluded.any():
            regression = exclude_predictors(model.tables.regression, is_excluded)
            self.parameters.regression.store_record(slot, regression)
        MISSING.transfer_state(MissingState(self.missing.gap[slot]), rules.missing)

    def replace_model(self, asset: Asset, model: Model) -> None:
        """Replaces the current mode's model, and carries the filter state over to it."""
        self.flush_training_data(asset)
        old_parameters = (
            None if asset.mode_state.model is None else self.parameters.take(asset.slot)
        )
        asset.mode_state.model_state.model, asset.mode_state.model_state.is_outdated = model, False
        self.refresh_slot(asset)
        recent = asset.mode_state.training_data.baseline.recent[:, :-1]
        if old_parameters is not None and len(recent):
            state, recent = (
                self.state.take(asset.slot),
                pad_array(recent, (len(recent), self.width)),
            )
            transfer.transfer_to_model(
                state, old_parameters, self.parameters.take(asset.slot), recent
            )
            self.state.store_record(asset.slot, state)

    def update_predictors(
        self, asset: Asset, recovered: Sequence[int], joined: Sequence[int]
    ) -> None:
        """Call after a change of the asset's deviations or sensor faults."""
        slot, columns = asset.slot, np.arange(self.width)
        old_weights, was_deviating = (
            self.parameters.regression.weights[slot].copy(),
            self.rules.is_deviating[slot].copy(),
        )
        self.refresh_slot(asset)
        is_recovered = np.isin(columns, recovered)
        # The fault has contaminated the other signals' EWMAs through their predictions.
        is_reset = is_recovered | bool(joined) & ~was_deviating & ~np.isin(columns, joined)
        state, new_weights = self.state.take(slot), self.parameters.regression.weights[slot]
        transfer.transfer_to_weights(state, old_weights, new_weights, is_recovered, is_reset)
        self.state.store_record(slot, state)

    def _restore_sensor_faults(self, asset: Asset) -> None:
        """Keeps a newly created detector state from clearing a sensor alarm without evidence."""
        alarm, stuck = asset.alarms.active.get("sensor"), self.state.stuck
        for cause in alarm.causes if alarm else ():
            index = asset.slot, asset.get_cause_column(cause)
            if cause.note == "missing" and self.missing.gap[index] < 0:
                self.missing.gap[index] = CONFIRMED_RUN_LENGTH
            elif cause.note == "stuck" and np.isnan(stuck.value[index]):
                stuck.value[index], stuck.run[index] = cause.actual, CONFIRMED_RUN_LENGTH

    def flush_baseline_buffer(self, asset: Asset, extra_rows: Array | None = None) -> None:
        """Moves the buffered rows, `extra_rows` and the progress to the asset's training data."""
        slot, training_data, buffered = (
            asset.slot,
            asset.mode_state.training_data,
            self.baseline_buffer,
        )
        training_data.progress = self.progress.take(slot)
        rows = buffered.rows[slot, : buffered.row_count[slot]]
        if extra_rows is not None:
            rows = np.concatenate([rows, extra_rows])
        if len(rows):
            settings, width = asset.settings.baseline, training_data.baseline.width
            if width < self.width:
                rows = np.delete(rows, np.s_[width:-2], axis=1)
            with np.errstate(all="ignore"):
                is_withheld = admission.get_withheld_mask(asset)
                training_data.baseline.add_readings(
                    rows, is_withheld, settings.max_readings, settings.window
                )
            buffered.row_count[slot] = 0

    def flush_training_data(self, asset: Asset) -> None:
        """Flushes the baseline buffer, and the maxima of the charts and the stuck test."""
        self.flush_baseline_buffer(asset)
        slot, charts = asset.slot, self.state.charts
        with np.errstate(all="ignore"):
            maxima = {name: state.maxima[slot] for name, state in charts.items()}
            runs = STUCK.get_ended_runs(self.state.stuck.take(slot))
            admission.collect_maxima(asset, maxima, runs, self.tracker.is_broken[slot])
        self.state.stuck.maxima[slot] = 0
        for state in charts.values():
            state.maxima[slot] = 0

    def get_faulty_columns(self, asset: Asset) -> list[int]:
        slot = asset.slot
        is_missing = self.missing.gap[slot] >= CONFIRMED_RUN_LENGTH
        return list(np.flatnonzero(is_missing | self.tracker.is_broken[slot]).tolist())

    def rotate_peak_buckets(self, monotonic: float) -> int:
        """Discards severities older than a minute, and returns the index of the current bucket."""
        bucket = int(monotonic // PEAK_BUCKET_SECONDS)
        for expired in range(max(self._peak_bucket, bucket - PEAK_BUCKET_COUNT) + 1, bucket + 1):
            self.severity_peaks[:, expired % PEAK_BUCKET_COUNT] = 0
        self._peak_bucket = bucket
        return bucket % PEAK_BUCKET_COUNT


def _compute_fit_target(asset: Asset) -> Progress:
    mode_state, model_state = asset.mode_state, asset.mode_state.model_state
    if mode_state.job_id is not None or asset.mode_states.get(asset.mode) is not mode_state:
        return UNREACHABLE_TARGET
    if model_state.is_outdated and not model_state.failure:
        return Progress.create(0, 0, np.inf)
    if model_state.progress_at_fit is None:
        return operating_time.compute_first_target(asset.settings, asset.cycle)
    return operating_time.compute_next_target(
        asset.settings, model_state.progress_at_fit, has_failed=mode_state.model is None
    )
