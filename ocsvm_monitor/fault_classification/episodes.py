"""An episode is one alarm, as a bounded number of windows spread evenly over its length."""

import msgspec
import numpy as np

from ocsvm_monitor.engine.views import Alarm
from ocsvm_monitor.estimators.arrays import Floats
from ocsvm_monitor.fault_classification import features

WINDOW_READINGS = 10
MAX_WINDOWS = 32
UNKNOWN_FAULT = "unknown"


class Prediction(msgspec.Struct, frozen=True):
    fault: str
    probability: float | None = None


class Episode(msgspec.Struct):
    alarm: Alarm
    signals: tuple[str, ...]
    windows: np.ndarray
    """Replaced, never changed in place: labels and fit requests share it."""
    stride: int = 1
    """One window in this many is kept. It doubles whenever the maximum count is exceeded."""
    prediction: Prediction | None = None
    announced_fault: str | None = None
    """The fault name that was last published to subscribers."""

    @classmethod
    def from_alarm(cls, alarm: Alarm) -> Episode:
        signals = tuple(cause.signal for cause in alarm.causes)
        return cls(alarm, signals, np.zeros((0, len(signals), features.FEATURE_COUNT), np.float16))

    @property
    def key(self) -> tuple[str, float]:
        return self.alarm.kind, self.alarm.start

    @property
    def window_count(self) -> int:
        """The episode's length in windows, including those that the stride skipped."""
        return len(self.windows) * self.stride


class EpisodeRecorder:
    """Adds an active alarm's readings to its episode."""

    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        self._rows: list[Floats] = []
        self._buffered_count = 0
        """Readings in the current window. If negative, the number of readings still to skip."""

    def add_readings(self, deviations: Floats, signals: tuple[str, ...]) -> bool:
        """Returns whether the episode has gained a window."""
        episode, previous_window_count = self.episode, self.episode.window_count
        if signals != episode.signals:
            self._change_signals(signals)
        while len(deviations):
            needed_count = (
                -self._buffered_count
                if self._buffered_count < 0
                else WINDOW_READINGS - self._buffered_count
            )
            part, deviations = deviations[:needed_count], deviations[needed_count:]
            if self._buffered_count >= 0:
                self._rows.append(part.copy())  # a view would keep the whole batch alive
            self._buffered_count += len(part)
            if self._buffered_count == WINDOW_READINGS:
                episode.windows = np.concatenate([episode.windows, self._compute_window()])
                if len(episode.windows) > MAX_WINDOWS:
                    episode.windows, episode.stride = episode.windows[::2], episode.stride * 2
                self._rows, self._buffered_count = [], (1 - episode.stride) * WINDOW_READINGS
        return episode.window_count != previous_window_count

    def create_snapshot(self) -> Episode:
        """A copy of the episode with at least one window, even if that window is incomplete."""
        episode = self.episode
        windows = episode.windows if len(episode.windows) else self._compute_window()
        return msgspec.structs.replace(episode, windows=windows)

    def _compute_window(self) -> Floats:
        signals = self.episode.signals
        rows = np.concatenate([np.zeros((0, len(signals))), *self._rows])
        window = features.compute_window_features(rows, signals, self.episode.alarm.causes)
        return window[None].astype(np.float16)

    def _change_signals(self, signals: tuple[str, ...]) -> None:
        episode = self.episode
        windows = np.zeros((len(episode.windows), len(signals), features.FEATURE_COUNT), np.float16)
        for index, signal in enumerate(episode.signals):
            if signal in signals:
                windows[:, signals.index(signal)] = episode.windows[:, index]
        episode.signals, episode.windows = signals, windows
        self._rows, self._buffered_count = [], min(self._buffered_count, 0)
