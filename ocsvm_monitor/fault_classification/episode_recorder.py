"""Each asset's latest episodes, recorded from the engine's output while its alarms are active."""

from collections.abc import Iterable, Sequence

import numpy as np

from ocsvm_monitor.detection.parameters import CLEAR_FRACTION
from ocsvm_monitor.engine.views import KIND_BITS, STATES, Alarm, AlarmEvent, Kind, Scores
from ocsvm_monitor.fault_classification.episodes import Episode, EpisodeRecorder

MAX_CLEARED_EPISODES = 5  # per asset
_STOPPED = STATES.index("stopped")


def _count_base_4_digits(number: int) -> int:
    return (number.bit_length() + 1) // 2


class EpisodeLog:
    def __init__(self) -> None:
        self.episodes: dict[str, list[Episode]] = {}
        """Per asset that has had an alarm, in the order in which they were raised."""
        self.changed_assets: set[str] = set()
        """The assets whose episodes should be saved."""
        self._recorders: dict[str, list[EpisodeRecorder]] = {}

    def observe(
        self,
        events: Sequence[AlarmEvent],
        batches: Sequence[Scores],
        cause_updates: Iterable[tuple[tuple[str, Kind], Alarm]] = (),
    ) -> list[tuple[str, Episode]]:
        """Returns the episodes that gained a window or closed. An escalation keeps its episode."""
        # An alarm may be raised and cleared within one batch, so close episodes only after
        # recording the readings.
        names = [event.name for event in events]
        for name, event in zip(names, events, strict=True):
            self._get_or_create_recorder(name, event.alarm).episode.alarm = event.alarm
        for (name, _), alarm in cause_updates:
            episode = self.find_episode(name, alarm)
            # An escalation or clearing in the same output may be newer than the update.
            if (
                episode
                and episode.alarm.end is None
                and episode.alarm.escalations <= alarm.escalations
            ):
                episode.alarm = alarm
        updated = []
        for scores in batches if self._recorders else ():
            updated += self._record_scores(scores)
        for name in dict.fromkeys(names):
            updated += self._close_cleared_episodes(name)
        return updated

    def resume(self, name: str, active_alarms: Sequence[Alarm]) -> None:
        """Reconcile after a restart: alarms and episodes may have been saved at different times."""
        keys = {(alarm.kind, alarm.start) for alarm in active_alarms}
        if name in self.episodes:
            episodes = self.episodes[name]
            episodes[:] = [
                episode
                for episode in episodes
                if episode.alarm.end is not None or episode.key in keys
            ]
        self._recorders.pop(name, None)
        for alarm in active_alarms:
            episode = self._get_or_create_recorder(name, alarm).episode
            if episode.alarm.end is not None:
                episode.alarm = alarm

    def find_episode(self, name: str, alarm: Alarm) -> Episode | None:
        key = alarm.kind, alarm.start
        return next(
            (episode for episode in self.episodes.get(name, ()) if episode.key == key), None
        )

    def get_active_episodes(self) -> list[tuple[str, Episode]]:
        return [
            (name, recorder.episode)
            for name, recorders in self._recorders.items()
            for recorder in recorders
        ]

    def snapshot_episode(self, name: str, episode: Episode) -> Episode:
        recorders = (
            recorder for recorder in self._recorders.get(name, ()) if recorder.episode is episode
        )
        return next(recorders, EpisodeRecorder(episode)).create_snapshot()

    def remove_asset(self, name: str) -> None:
        self.episodes.pop(name, None)
        self._recorders.pop(name, None)
        self.changed_assets.discard(name)

    def rename(self, name: str, new_name: str) -> None:
        if name in self.episodes:
            self.episodes[new_name] = self.episodes.pop(name)
            self._recorders.pop(new_name, None)
            self.changed_assets.add(new_name)

    def _get_or_create_recorder(self, name: str, alarm: Alarm) -> EpisodeRecorder:
        """`rollback` and `rename` raise an alarm again, which then continues its episode."""
        if (episode := self.find_episode(name, alarm)) is None:
            episode = Episode.from_alarm(alarm)
            self.episodes.setdefault(name, []).append(episode)
        recorders = self._recorders.setdefault(name, [])
        for recorder in recorders:
            if recorder.episode is episode:
                return recorder
        recorders.append(EpisodeRecorder(episode))
        return recorders[-1]

    def _record_scores(self, scores: Scores) -> list[tuple[str, Episode]]:
        rows = np.flatnonzero((scores.kinds > 0) & (scores.state != _STOPPED))
        if not len(rows):
            return []
        with np.errstate(all="ignore"):
            deviations = (scores.values[rows] - scores.expected[rows]) / scores.spread[rows]
        # An anomaly alarm stays active while the machine is stopped or recovering, but those
        # readings do not show the fault. Severity is 1 at the alarm level, and a signal counts as
        # recovered below CLEAR_FRACTION.
        kinds = scores.kinds[rows]
        mask_by_kind = {kind: kinds & bit > 0 for kind, bit in KIND_BITS.items()}
        mask_by_kind["anomaly"] &= scores.severity[rows] >= CLEAR_FRACTION
        asset, time = scores.asset[rows], scores.time[rows]
        start_indices = np.flatnonzero(np.diff(asset, prepend=-1)).tolist()
        updated = []
        for start, stop in zip(start_indices, [*start_indices[1:], len(rows)], strict=True):
            name, signals = scores.names[asset[start]], scores.signals[asset[start]]
            for recorder in self._recorders.get(name, ()):
                episode, asset_rows = recorder.episode, slice(start, stop)
                alarm = episode.alarm
                previous_digit_count = _count_base_4_digits(episode.window_count)
                is_used = mask_by_kind[alarm.kind][asset_rows]
                if alarm.end is not None or time[start] < alarm.start:
                    end = np.inf if alarm.end is None else alarm.end
                    is_used = is_used & (time[asset_rows] >= alarm.start) & (time[asset_rows] < end)
                if recorder.add_readings(deviations[asset_rows, : len(signals)][is_used], signals):
                    updated.append((name, episode))
                    # Save only when the length quadruples, to limit flash wear in a long alarm.
                    if _count_base_4_digits(episode.window_count) > previous_digit_count:
                        self.changed_assets.add(name)
        return updated

    def _close_cleared_episodes(self, name: str) -> list[tuple[str, Episode]]:
        recorders, closed = self._recorders.pop(name), []
        for recorder in recorders:
            if recorder.episode.alarm.end is None:
                self._recorders.setdefault(name, []).append(recorder)
            else:
                recorder.episode.windows = recorder.create_snapshot().windows
                closed.append((name, recorder.episode))
        episodes = self.episodes[name]
        cleared = [episode for episode in episodes if episode.alarm.end is not None]
        cleared.sort(key=lambda episode: episode.alarm.end or 0)
        expired_keys = {episode.key for episode in cleared[:-MAX_CLEARED_EPISODES]}
        episodes[:] = [episode for episode in episodes if episode.key not in expired_keys]
        self.changed_assets.add(name)
        return closed
