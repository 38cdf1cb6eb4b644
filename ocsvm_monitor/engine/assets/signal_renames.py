"""Carries a baseline over to the current name of a Telegraf signal.

Stored state may name a line protocol signal with its `host` tag, and a JSON one without any tag.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from ocsvm_monitor.config.settings import Group
from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.views import Cause


def find_renames(group: Group, stored: Sequence[str], received: Sequence[str]) -> dict[str, str]:
    """Maps stored names to received names that differ only in tags. Omits ambiguous matches."""
    is_influx = group.format == "influx"
    if not (is_influx or (group.format == "records" and group.records.value == "fields")):
        return {}
    absent_names, new_names = set(stored) - set(received), set(received) - set(stored)
    long_names, short_names = (absent_names, new_names) if is_influx else (new_names, absent_names)
    pairs = [
        (long_name, short_name) if is_influx else (short_name, long_name)
        for long_name in long_names
        for short_name in _remove_inner_parts(long_name) & short_names
    ]
    names = [name for pair in pairs for name in pair]
    return {old: new for old, new in pairs if names.count(old) == names.count(new) == 1}


def _remove_inner_parts(name: str) -> set[str]:
    """Returns `name` without each run of its dotted parts, except for the first and last part."""
    parts = name.split(".")
    return {
        ".".join(parts[:start] + parts[stop:])
        for stop in range(len(parts))
        for start in range(1, stop)
    }


def rename_signals(asset: Asset, renames: dict[str, str]) -> None:
    """Keeps all columns. Discards the undo stack, whose encoded parts have the old names."""

    def rename_causes(causes: tuple[Cause, ...]) -> tuple[Cause, ...]:
        return tuple(
            replace(cause, signal=renames.get(cause.signal, cause.signal)) for cause in causes
        )

    asset.signals = tuple(renames.get(name, name) for name in asset.signals)
    asset.undo_stack = []
    state = asset.alarms
    for kind, alarm in state.active.items():
        state.active[kind] = replace(alarm, causes=rename_causes(alarm.causes))
    for kind, causes in state.suspects.items():
        state.suspects[kind] = rename_causes(causes)
    for kind, values in state.announced.items():
        state.announced[kind] = {renames.get(name, name): value for name, value in values.items()}
    for deviation in state.deviations:
        (deviation.cause,) = rename_causes((deviation.cause,))
