"""Classifies assets that send nothing as idle, stale or expired."""

import math

from ocsvm_monitor.alignment.aligner import Aligner
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.registry import DISTANT_PAST, AssetRegistry
from ocsvm_monitor.engine.views import State

DEFAULT_STALE_SECONDS = 900.0  # without `stale_after` or a learned reporting interval
EXPIRY_SECONDS = 7 * 86400.0  # without messages, for an asset that never finished learning
MIN_STALE_SECONDS = 10.0  # no learned reporting interval gives a shorter timeout


class StalenessMonitor:
    def __init__(self, registry: AssetRegistry, aligner: Aligner) -> None:
        self._registry, self._aligner = registry, aligner

    def update_last_seen(self, now: Timestamp) -> None:
        """Applies the messages and death notifications that the aligner has seen."""
        registry, monotonic = self._registry, now.monotonic
        for name in self._aligner.take_seen_assets():
            asset = registry.assets.get(name) or registry.add_asset(
                registry.create_asset(name, now)
            )
            asset.last_seen_monotonic = asset.last_seen_uptime = monotonic
        for name in self._aligner.take_disconnected_assets():
            if ended := registry.assets.get(name):
                ended.last_seen_monotonic = ended.expected_since = DISTANT_PAST
        for name in self._aligner.take_wrong_clock_assets():
            if reported := registry.assets.get(name):
                text = (
                    "its timestamps do not advance with arrival time, so arrival time is used:"
                    " set `time` to a field with the date and time, not an uptime or a counter"
                )
                registry.events.add_notice(reported, text, is_warning=True)

    def get_value_ages(self, now: Timestamp, asset: Asset) -> dict[str, float]:
        """Seconds since each signal's last sample, or NaN if that is unknown."""
        silent_seconds = now.monotonic - asset.last_seen_monotonic
        if silent_seconds > -DISTANT_PAST / 2:
            silent_seconds = math.nan
        ages = self._aligner.get_value_ages(asset.name)
        return {signal: silent_seconds + age for signal, age in ages.items()}

    def get_state(self, now: Timestamp, asset: Asset) -> tuple[State, str] | None:
        """The state of an asset that is not sending, and the reason."""
        settings, silent_seconds = asset.settings, now.monotonic - asset.last_seen_monotonic
        if silent_seconds > -DISTANT_PAST / 2:
            is_disconnected = asset.expected_since == DISTANT_PAST
            return (
                "stale",
                "its sender has gone" if is_disconnected else "nothing has come from it yet",
            )
        idle_after = settings.running and settings.running.idle_after
        if idle_after and not (settings.stale_after and silent_seconds > settings.stale_after):
            return (
                ("stopped", "it sends nothing while idle") if silent_seconds > idle_after else None
            )
        if silent_seconds < MIN_STALE_SECONDS and not settings.stale_after:
            return None
        if silent_seconds > (timeout := self._get_stale_timeout(asset)):
            return "stale", f"nothing has come from it for more than {timeout:.0f} s"
        return None

    def check_assets(self, now: Timestamp) -> list[Asset]:
        """Logs assets that became stale or resumed, and returns those that have expired."""
        expired = []
        for asset in self._registry.assets.values():
            self._report_staleness(asset, now)
            if now.monotonic - asset.last_seen_uptime > EXPIRY_SECONDS and not (
                asset.is_listed or asset.alarm_history.was_ever_fitted
            ):
                text = "forgotten: it never finished learning, and has been silent for 7 days"
                self._registry.events.add_notice(asset, text)
                expired.append(asset)
        return expired

    def _report_staleness(self, asset: Asset, now: Timestamp) -> None:
        if asset.expected_since is None:
            asset.expected_since = now.monotonic
            if not asset.signals:
                asset.last_seen_uptime = (
                    now.monotonic
                )  # the asset may predate the engine's first timestamp
        state, reason = self.get_state(now, asset) or ("", "")
        is_stale = state == "stale"
        if is_stale == asset.is_reported_stale:
            return
        # After startup every asset is silent until its next message, which needs no warning.
        waited_seconds = now.monotonic - asset.expected_since
        if is_stale and waited_seconds <= min(
            self._get_stale_timeout(asset), DEFAULT_STALE_SECONDS
        ):
            return
        asset.is_reported_stale = is_stale
        text = f"stale: {reason}" if is_stale else "sending again"
        self._registry.events.add_notice(asset, text, is_warning=is_stale)

    def _get_stale_timeout(self, asset: Asset) -> float:
        timeout = asset.settings.stale_after or self._aligner.get_stale_timeout(asset.name)
        return timeout or DEFAULT_STALE_SECONDS
