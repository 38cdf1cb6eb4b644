"""Attribution: the signals that an alarm names, with values in their units."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.views import Cause

MAX_CAUSES = 3
PART_PREFERENCE = 100.0  # in weight, of a part of a cycle over the cycle's mean


def create_cause(
    asset: Asset, column: int, weight: float, actual: float, expected: float, note: str = ""
) -> Cause:
    """`share` holds `weight` until `rank_causes` normalizes it."""
    signal = asset.signals[column]
    if asset.settings.is_categorical(signal):
        note = note or f"has the unexpected value {asset.group.category_texts.get(actual)!r}"
        return Cause(signal, float(weight), np.nan, np.nan, note=note)
    unit = asset.get_signal_settings(signal).unit
    feature = asset.cycle and asset.cycle.features.get(signal)
    source, part = (feature.source, feature.part) if feature else (signal, "")
    return Cause(source, float(weight), float(actual), float(expected), unit, note, part)


def rank_causes(causes: Sequence[Cause], new_signals: Sequence[str] = ()) -> tuple[Cause, ...]:
    """The top causes by descending weight. Those in `new_signals` are selected first."""
    # A signal is named once, by its weightiest phase if any, since that says where in the cycle.
    weights: dict[str, float] = defaultdict(float)
    for cause in causes:
        weights[cause.signal] += cause.share
    named: dict[str, Cause] = {}
    for cause in causes:
        other = named.setdefault(cause.signal, cause)
        named[cause.signal] = max(
            other, cause, key=lambda one: one.share * (PART_PREFERENCE if one.part else 1)
        )
    causes = [replace(cause, share=weights[signal]) for signal, cause in named.items()]
    top_causes = sorted(causes, key=lambda cause: (cause.signal not in new_signals, -cause.share))[
        :MAX_CAUSES
    ]
    total = max(sum(cause.share for cause in causes), 1e-30)
    top_causes.sort(key=lambda cause: -cause.share)
    return tuple(replace(cause, share=cause.share / total) for cause in top_causes)
