"""Reports differences between the signals that an asset sends and its config or model."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.unmatched import find_unmatched_names, format_with_suggestion
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.assets.registry import AssetRegistry
from ocsvm_monitor.engine.assets.table import AssetTable

WARNING_DELAY_SECONDS = 30.0  # signals on separate topics arrive one at a time
MAX_LISTED_NAMES = 5
_REMEDY = "If only the names differ, give each its `column:` and import again; else `relearn`"


def describe_unsent_signals(asset: Asset) -> str:
    """A clause that lists the configured signals that `asset` has never sent, or ""."""
    names = find_unmatched_names(asset.group.settings, asset.asset, asset.signals)
    if names and not asset.signals:
        # Before the first reading, only a missing trigger signal explains why there is none.
        names = tuple(name for name in names if name == asset.settings.reading.trigger)
    return _format_unsent_signals(names, asset.signals) if names else ""


@lru_cache(maxsize=1024)
def _format_unsent_signals(names: tuple[str, ...], signals: tuple[str, ...]) -> str:
    suggestions = [format_with_suggestion(name, signals) for name in names]
    return f"it has never sent {_format_names(suggestions)}: check the config"


def describe_unscored_reading(table: AssetTable, asset: Asset) -> str:
    """Why nothing is scored, if the latest reading had none of the watched signals; else ""."""
    slot, width = asset.slot, len(asset.signals)
    if asset.mode_state.model is None or table.latest.severity[slot] >= 0:
        return ""
    is_watched, gaps = table.parameters.is_watched[slot, :width], table.missing.gap[slot, :width]
    if not is_watched.any() or not (gaps[is_watched] > 0).all():
        return ""
    names = np.array(asset.signals)
    watched = _format_names(names[is_watched])
    text = f"nothing is scored: none of its watched signals has a value ({watched})"
    others = names[~is_watched & ~np.isnan(table.latest.values[slot, :width])]
    return f"{text}. It sends {_format_names(others)}. {_REMEDY}" if len(others) else text


def describe_sibling_mismatch(asset: Asset, source: Asset) -> str:
    """A warning if `source` watches signals that no asset of the group sends; else ""."""
    siblings = {member.signals for member in asset.group.members.values() if member is not asset}
    sibling_signals = sorted({signal for signals in siblings for signal in signals})
    if not sibling_signals or not (
        unmatched_signals := sorted(
            source.get_watched_signals().difference(sibling_signals, asset.signals)
        )
    ):
        return ""
    return (
        f"\nWarning: the baseline has {_format_names(unmatched_signals)}, which no other asset of"
        f" {asset.group.name} sends. They send {_format_names(sibling_signals)}. {_REMEDY}."
    )


def _format_names(names: Sequence[str] | np.ndarray) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


class MismatchReporter:
    """Logs each persistent mismatch once, for all affected assets of a group."""

    def __init__(self, registry: AssetRegistry) -> None:
        self._registry = registry
        self._warning_deadlines: dict[tuple[str, str], float] = {}

    def report_mismatches(self, now: Timestamp) -> None:
        registry = self._registry
        mismatches: dict[tuple[str, str], list[Asset]] = {}
        for asset in registry.assets.values():
            if not asset.is_reported_stale:
                for text in filter(
                    None,
                    (
                        describe_unsent_signals(asset),
                        describe_unscored_reading(registry.get_table(asset), asset),
                    ),
                ):
                    mismatches.setdefault((asset.group.name, text), []).append(asset)
        self._warning_deadlines = {
            key: self._warning_deadlines.get(key, now.monotonic + WARNING_DELAY_SECONDS)
            for key in mismatches
        }
        for key, (first, *others) in mismatches.items():
            if now.monotonic >= self._warning_deadlines[key]:
                self._warning_deadlines[key] = math.inf
                suffix = f" (the same for {len(others):,} more of its group)" if others else ""
                registry.events.add_notice(first, key[1] + suffix, is_warning=True)
