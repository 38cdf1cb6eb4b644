"""Finds names in a config that match no signal, which is possible only once data arrives."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

from ocsvm_monitor.config import patterns
from ocsvm_monitor.config.settings import Group


def find_unmatched_names(group: Group, asset: str, signals: tuple[str, ...]) -> tuple[str, ...]:
    """The names that the asset's settings refer to and that are not in `signals`."""
    settings = group.get_asset_settings(asset)
    if not (
        settings.signals
        or group.only
        or settings.running
        or settings.mode
        or settings.reading.trigger
    ):
        return ()
    sources = tuple((name, signal.path) for name, signal in settings.signals.items())
    return _find_unmatched_cached(
        frozenset(settings.get_control_signals()), sources, group.only, group.ignore, signals
    )


@lru_cache(maxsize=1024)
def _find_unmatched_cached(
    control_signals: frozenset[str],
    sources: tuple[tuple[str, str | None], ...],
    only: tuple[str, ...],
    ignore: tuple[str, ...],
    signals: tuple[str, ...],
) -> tuple[str, ...]:
    # A waveform arrives as its features, such as `x.rms`.
    present = {*signals, *(signal.rpartition(".")[0] for signal in signals)}
    absent_sources = [(name, path) for name, path in sources if name not in present]
    fields = (*signals, *(path for name, path in sources if path and name in present))
    candidates = [
        name
        for name, path in absent_sources
        if not only
        or patterns.matches_signal_or_parent(only, name)
        or patterns.matches_signal_or_parent(only, path or "")
    ]
    candidates += [
        pattern
        for pattern in only
        if not any(patterns.matches_signal_or_parent((pattern,), field) for field in fields)
    ]
    expected = (name for name in candidates if not patterns.matches_signal_or_parent(ignore, name))
    return tuple(sorted({*control_signals.difference(signals), *expected}))


def format_with_suggestion(name: str, signals: Iterable[str]) -> str:
    """Append the closest match in `signals`, if any: `Temp (did you mean temp?)`."""
    spellings = {signal.casefold(): signal for signal in signals if signal != name}
    matches = get_close_matches(name.casefold(), spellings, 1)
    return f"{name} (did you mean {spellings[matches[0]]}?)" if matches else name
