"""Confines an internal error to the asset that caused it, which becomes `failed`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from ocsvm_monitor.detection.model import ModelParameters
from ocsvm_monitor.engine.assets.asset import Asset, ReadingBatch
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.assets.table import AssetTable
from ocsvm_monitor.engine.persistence import cache
from ocsvm_monitor.engine.views import State
from ocsvm_monitor.errors import InputError

DROP_REASON = "internal_error"

type RunPass = Callable[[AssetTable, ReadingBatch], ReadingBatch | None]
"""Scores some rows of a batch, and returns the remaining ones."""


class ErrorIsolation:
    def __init__(self, registry: AssetRegistry, *, is_enabled: bool) -> None:
        """Unless `is_enabled`, errors propagate to the caller."""
        self._registry, self._is_enabled = registry, is_enabled
        self._errors: dict[Asset, str] = {}
        self._suspects: set[Asset] = set()
        """The assets of a failed pass, each until it has been scored alone."""

    def get_state(self, asset: Asset) -> tuple[State, str] | None:
        return ("failed", self._errors[asset]) if asset in self._errors else None

    def clear_error(self, asset: Asset) -> None:
        self._suspects.discard(asset)
        self._errors.pop(asset, None)

    @contextmanager
    def catch_errors(self, asset: Asset | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._is_enabled or asset is None:
                raise
            self._remove_invalid_models(self._registry.get_table(asset))
            self._mark_failed(asset, error)

    def run_pass(
        self, table: AssetTable, readings: ReadingBatch, run: RunPass
    ) -> ReadingBatch | None:
        """Returns the rows that are left, sorted by slot."""
        if not self._is_enabled:
            return run(table, readings)
        if self._errors or self._suspects:
            self._prune_removed_assets()
            readings = self._drop_failed_rows(table, readings)
        if not len(readings.slot):
            return None
        suspects = [
            suspect.slot for suspect in self._suspects if suspect.table_width == table.width
        ]
        if suspects and np.isin(readings.slot, suspects).any():
            return self._run_separately(table, readings, run)
        times_before = table.timing.time[readings.slot]
        try:
            return run(table, readings)
        except Exception as error:
            assets = list(map(table.get_asset, np.unique(readings.slot).tolist()))
            if not self._remove_invalid_models(table):
                if len(assets) == 1:
                    self._mark_failed(assets[0], error)
                    return None
                self._suspects.update(assets)
                text = f"a batch of {len(assets)} assets raised {_describe_error(error)}"
                self._registry.events.add_notice(assets[0], text, is_warning=True)
            # The pass may have committed some rows, which must not count twice.
            times_after = table.timing.time[readings.slot]
            return readings.select_rows(
                (times_after == times_before) | ~(readings.time <= times_after)
            )

    def _run_separately(
        self, table: AssetTable, readings: ReadingBatch, run: RunPass
    ) -> ReadingBatch | None:
        remaining = []
        for slot in np.unique(readings.slot).tolist():
            asset = table.get_asset(slot)
            self._suspects.discard(asset)
            try:
                if unscored := run(table, readings.select_rows(readings.slot == slot)):
                    remaining.append(unscored)
            except Exception as error:
                self._mark_failed(asset, error)
        return ReadingBatch.concatenate(remaining) if remaining else None

    def _prune_removed_assets(self) -> None:
        for asset in [*self._errors, *self._suspects]:
            if self._registry.assets.get(asset.name) is not asset:
                self.clear_error(asset)

    def _drop_failed_rows(self, table: AssetTable, readings: ReadingBatch) -> ReadingBatch:
        for asset in self._errors:
            if asset.table_width == table.width:
                is_failed = readings.slot == asset.slot
                if row_count := int(is_failed.sum()):
                    self._registry.events.output.drops[asset.group.name, DROP_REASON] += row_count
                    readings = readings.select_rows(~is_failed)
        return readings

    def _mark_failed(self, asset: Asset, error: Exception) -> None:
        """Keeps the alarms and the baseline, but discards the model as the likeliest cause."""
        reason = (
            f"internal error: {_describe_error(error)}. Its readings are dropped until a restart, "
            "`relearn`, `rollback` or `import-baseline`"
        )
        self._errors[asset] = reason
        model_state = asset.mode_state.model_state
        model_state.is_outdated |= model_state.model is not None
        model_state.model = model_state.previous_model = asset.mode_state.job_id = (
            asset.pending_readings
        ) = None
        self._registry.events.add_notice(asset, reason, is_warning=True)
        self._registry.events.mark_changed(asset, "model")
        table = self._registry.get_table(asset)
        table.baseline_buffer.row_count[asset.slot], table.rules.is_awaiting_fit[asset.slot] = (
            0,
            False,
        )

    def _remove_invalid_models(self, table: AssetTable) -> bool:
        """A model with wrong shapes resizes the table's shared arrays, so any asset may raise."""
        error_count = len(self._errors)
        for asset in filter(None, table.assets):
            try:
                if asset.mode_state.model:
                    cache.check_shapes(asset.mode_state.model)
            except InputError as error:
                self._mark_failed(asset, error)
        if len(self._errors) == error_count:
            return False
        _rebuild_parameters(table)
        return True


def _describe_error(error: Exception) -> str:
    """Formats `error` with the function and the line that raised it."""
    traceback, location = error.__traceback__, ""
    while traceback:
        location = f" in {traceback.tb_frame.f_code.co_qualname}, line {traceback.tb_lineno}"
        traceback = traceback.tb_next
    return f"{error!r}{location}"


def _rebuild_parameters(table: AssetTable) -> None:
    table.parameters = ModelParameters.create(table.width).take(None)
    for asset in filter(None, table.assets):
        with suppress(Exception):  # it raises again in its own pass, which marks it failed
            table.refresh_slot(asset)
