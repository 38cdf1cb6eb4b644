"""The set of assets, and the AssetTable that holds each one."""

from collections.abc import Iterator
from contextlib import contextmanager
from sys import intern

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.detection.model import DetectionState
from ocsvm_monitor.engine.alarms import transitions
from ocsvm_monitor.engine.assets.asset import Asset, GroupContext, ModeState
from ocsvm_monitor.engine.assets.signal_renames import find_renames, rename_signals
from ocsvm_monitor.engine.assets.table import AssetTable, SlotState
from ocsvm_monitor.engine.output_buffer import EventBuffer
from ocsvm_monitor.engine.views import PARTS, Kind
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.samples import category_code

DISTANT_PAST = -1e12
# Further widths share padded tables, since the overhead of a pass equals about 200 readings.
MAX_EXACT_WIDTH_TABLES = 2


class AssetRegistry:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.events = EventBuffer()
        self.now = Timestamp(0, 0)
        self.groups = {name: GroupContext(name, group) for name, group in settings.groups.items()}
        self.assets: dict[str, Asset] = {}
        self.tables: dict[int, AssetTable] = {}

    def configure(self, settings: Settings) -> None:
        for asset in list(self.assets.values()):
            if asset.group.name not in settings.groups:
                self.remove_asset(asset)
        self.settings = settings
        self.groups = {
            name: self.groups.get(name) or GroupContext(name, group)
            for name, group in settings.groups.items()
        }
        for name, context in self.groups.items():
            context.settings = settings.groups[name]

    def add_listed_assets(self, now: Timestamp) -> None:
        for group, context in self.groups.items():
            for name in (str(AssetId(group, asset)) for asset in context.settings.assets):
                if name not in self.assets:
                    self.add_asset(self.create_asset(name, now))

    def get_table(self, asset: Asset) -> AssetTable:
        return self.tables[asset.table_width]

    def get_asset(self, name: str) -> Asset:
        if name not in self.assets:
            raise InputError(f"there is no asset {name}; `status` lists them, as GROUP/ASSET")
        return self.assets[name]

    def create_asset(self, name: str, now: Timestamp) -> Asset:
        """Returns a detached asset, which has no slot until `add_asset`."""
        group, asset_name = AssetId.parse(name)
        if group not in self.groups or not asset_name:
            groups = ", ".join(self.groups)
            raise InputError(f"{name} must be GROUP/ASSET, with a group of the config: {groups}")
        asset = Asset(
            self.groups[group],
            asset_name,
            last_seen_monotonic=DISTANT_PAST,
            last_seen_uptime=now.monotonic,
        )
        asset.mode_states[None] = asset.mode_state
        return asset

    def add_asset(self, asset: Asset, slot_state: SlotState | None = None) -> Asset:
        width = asset.table_width = self._choose_table_width(len(asset.signals))
        if width not in self.tables:
            self.tables[width] = AssetTable(asset, width)
        self.assets[asset.name] = asset.group.members[asset.asset] = asset
        self.tables[width].add_asset(asset, slot_state or SlotState.create(width))
        return asset

    def remove_asset(self, asset: Asset) -> None:
        del self.assets[asset.name], asset.group.members[asset.asset]
        self._release_slot(asset)

    def _choose_table_width(self, signal_count: int) -> int:
        if (
            signal_count in self.tables
            or len(self.tables.keys() - {0}) < MAX_EXACT_WIDTH_TABLES
            or not signal_count
        ):
            return signal_count
        step = max(8, 1 << max(0, signal_count.bit_length() - 2))
        rounded = -(-signal_count // step) * step
        return min(
            (width for width in self.tables if signal_count <= width <= rounded), default=rounded
        )

    def _release_slot(self, asset: Asset) -> SlotState:
        table = self.get_table(asset)
        slot_state = table.remove_asset(asset)
        if table.is_empty:
            del self.tables[table.width]
        return slot_state

    @contextmanager
    def detach_asset(self, asset: Asset) -> Iterator[None]:
        """Detaches `asset` while its signals or mode states change, and resets its filters."""
        slot_state = self._release_slot(asset)
        try:
            yield
        finally:
            new_state = SlotState.create(len(asset.signals))
            new_state.latest.scored, new_state.latest.flagged = (
                slot_state.latest.scored,
                slot_state.latest.flagged,
            )
            asset.layout = None
            new_state.pulse = slot_state.pulse
            self.add_asset(asset, new_state)

    def apply_layout(self, asset: Asset, layout: tuple[str, ...]) -> None:
        """Prepares `asset` for readings with the signals in `layout`, appending any new ones."""
        if renames := find_renames(asset.group.settings, asset.signals, layout):
            slot_state = self._release_slot(asset)
            rename_signals(asset, renames)
            self.add_asset(asset, slot_state)
            self.events.mark_changed(asset, *PARTS)
            self.events.add_notice(asset, f"renamed signals keep their baseline: {renames}")
        if new_signals := [intern(signal) for signal in layout if signal not in asset.signals]:
            slot_state = self._release_slot(asset)
            if asset.signals and asset.has_model:
                self.events.add_notice(
                    asset, f"new signals, watched from a coming refit: {new_signals}"
                )
            asset.signals = (*asset.signals, *new_signals) if asset.signals else layout
            for mode_state in {*asset.mode_states.values(), asset.mode_state}:
                mode_state.extend_columns(len(asset.signals))
            self.add_asset(asset, slot_state)
        asset.layout = layout
        asset.columns = None if layout == asset.signals else tuple(map(asset.signals.index, layout))

    def switch_mode(self, asset: Asset, code: float) -> None:
        table, slot, settings = self.get_table(asset), asset.slot, asset.settings
        table.flush_training_data(asset)
        is_first_mode = asset.mode is None
        matching_modes = (
            mode for mode in asset.mode_states if mode is not None and category_code(mode) == code
        )
        asset.mode = next(matching_modes, None) or asset.group.category_texts.get(
            code, f"#{code:.0f}"
        )
        if asset.mode not in asset.mode_states:
            self._create_mode_state(asset)
        else:
            asset.mode_state = asset.mode_states[asset.mode]
        table.progress.store_record(slot, asset.mode_state.training_data.progress)
        state = DetectionState.create(table.width)
        state.stuck = table.state.stuck.take(slot)
        table.state.store_record(slot, state)
        table.tracker.recovery[slot] = 0
        table.refresh_slot(asset)
        table.rules.mode_code[slot], table.timing.active[slot] = code, False
        if settings.mode and settings.mode.settle and not is_first_mode:
            settling = (
                table.running_condition.settle_seconds[slot]
                - settings.mode.settle
                - table.timing.interval[slot]
            )
            table.timing.running_for[slot] = min(table.timing.running_for[slot], settling)

    def _create_mode_state(self, asset: Asset) -> None:
        mode_states, limit = asset.mode_states, self.settings.limits.modes_per_asset
        asset.mode_state = ModeState.create_empty(len(asset.signals))
        if None in mode_states and mode_states[None].model_state.model is None:
            del mode_states[None]  # readings from before the first mode value have no mode
        if len(mode_states) < limit:
            mode_states[asset.mode] = asset.mode_state
            self.events.add_notice(asset, f"learning the new mode {asset.mode!r}")
        else:
            asset.mode_state.model_state.failure = (
                f"it has more than limits.modes_per_asset ({limit}) modes"
            )
            self.events.output.drops[asset.group.name, "too_many_modes"] += 1

    def reset_alarms(self, asset: Asset, kinds: tuple[Kind, ...], now: Timestamp) -> None:
        """Clears the alarms of `kinds` unconditionally."""
        transitions.reset_alarms(asset, kinds, now.wall, self.events)

    def reset_learning(self, asset: Asset, now: Timestamp) -> None:
        """Discards every baseline and the alarms that depend on one. `asset` must be detached."""
        self.reset_alarms(asset, transitions.LEARNED_KINDS, now)
        asset.signals = tuple(name for name in asset.signals if not asset.is_derived(name))
        asset.cycle = None
        asset.reset_mode_states()
