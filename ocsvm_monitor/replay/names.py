"""Checks for signal names that are in the config but not in the file."""

from collections import Counter
from collections.abc import Sequence

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.config.unmatched import find_unmatched_names, format_with_suggestion
from ocsvm_monitor.engine.views import AssetDetail
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.quality import SignalQuality


def check_names(
    settings: Settings, details: Sequence[AssetDetail], signals: Sequence[SignalQuality]
) -> list[str]:
    """Return notes on missing signals. Raise InputError if the config requires one of them."""
    exclusion_reasons = {signal.signal: signal.exclusion_reason for signal in signals}
    received = {(d.status.group, signal.signal) for d in details for signal in d.signals}
    missing_counts: Counter[tuple[str, str]] = Counter()
    required_reasons: dict[tuple[str, str], str] = {}
    for detail in details:
        group, asset = settings.groups[detail.status.group], detail.status.asset
        asset_settings = group.get_asset_settings(asset)
        for name in find_unmatched_names(
            group, asset, tuple(signal.signal for signal in detail.signals)
        ):
            key = detail.status.group, name
            missing_counts[key] += 1
            if name in asset_settings.get_control_signals():
                required_reasons[key] = "reading, running or mode goes by it"
            elif (
                name not in exclusion_reasons
                and name in asset_settings.signals
                and asset_settings.signals[name].has_limit
            ):
                required_reasons[key] = "it has a limit"
    for group_name, group in settings.groups.items() if signals and not details else ():
        if (trigger := group.reading.trigger) and trigger not in exclusion_reasons:
            missing_counts[group_name, trigger] = 1
            required_reasons[group_name, trigger] = "it triggers readings"
    notes, errors = [], []
    for key, asset_count in missing_counts.items():
        name = key[1]
        if key in received:
            notes.append(
                f"The config names {name}, which {asset_count:,} of the assets never sent."
            )
            continue
        problem = (
            f"names {format_with_suggestion(name, exclusion_reasons)}, which is not in the file"
        )
        if reason := exclusion_reasons.get(name):
            problem = f"names {name}, which is left out ({reason})"
        if key in required_reasons:
            errors.append(f"the config {problem}, and {required_reasons[key]}")
        else:
            notes.append(f"The config {problem}.")
    if errors:
        raise InputError("\n".join(errors))
    return notes
