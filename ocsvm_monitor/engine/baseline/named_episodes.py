"""Episodes for named anomalies whose chart peaks are not on record, as after an upgrade."""

from collections.abc import Iterator

import numpy as np

from ocsvm_monitor.detection.detectors import CHARTS
from ocsvm_monitor.detection.model import ModelParameters
from ocsvm_monitor.engine.assets.asset import Asset, Episode, ModeState


def infer_named_episodes(
    asset: Asset, mode_state: ModeState, tables: ModelParameters
) -> Iterator[Episode]:
    """Yields the episodes that `mode_state` lacks, with `actual - expected` as each peak.

    They span no readings, so each mode gets a copy, unless some mode has the recorded episode.
    """
    missing = set(asset.alarm_history.named_faults) - {
        episode.alarm_start
        for other in asset.mode_states.values()
        for episode in other.training_data.episodes
        if other is mode_state or episode.end > episode.onset
    }
    for alarm in asset.alarm_history.cleared:
        for cause in alarm.causes if alarm.kind == "anomaly" and alarm.start in missing else ():
            column, offset = asset.get_cause_column(cause), cause.actual - cause.expected
            if not 0 <= column < len(tables.is_watched):
                continue
            peak, ceilings = np.array([offset, -offset]), {}
            for chart in CHARTS:
                limit = tables.get_limits(chart.name)[:, column]
                if not chart.uses_differences and (is_beyond := peak >= limit).any():
                    ceilings[chart.name] = np.where(is_beyond, np.maximum(limit, peak / 2), np.inf)
            if ceilings:
                yield Episode(column, alarm.start, 0.0, 0.0, ceilings)
