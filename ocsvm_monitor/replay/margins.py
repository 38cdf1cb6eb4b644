"""The same readings replayed at other settings of `alarm.margin`.

Each margin has a separate engine: alarms determine the training data of refits, so the result at
one margin cannot be derived from the severities at another.
"""

from collections.abc import Iterator

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.replay.run import ReplayRun
from ocsvm_monitor.replay.settings import override_margin

MARGINS = (1.5, 2.0, 3.0, 5.0)


class MarginSweep:
    def __init__(self, settings: Settings, *, has_labels: bool) -> None:
        assets = [a for group in settings.groups.values() for a in (group, *group.assets.values())]
        configured = {asset.alarm.margin for asset in assets}
        self._configured = configured.pop() if len(configured) == 1 else None
        is_plain = all(asset.detector.method == "plain" for asset in assets)
        self.runs = {
            margin: ReplayRun(override_margin(settings, margin), has_labels=has_labels)
            for margin in MARGINS
            if margin != self._configured and not is_plain
        }

    def list_runs(self, main_run: ReplayRun) -> Iterator[tuple[str, ReplayRun]]:
        """Yield (margin text, run) in ascending order. `main_run` uses the configured margin."""
        if not self.runs:
            return
        for margin, run in sorted((self.runs | {self._configured or 0.0: main_run}).items()):
            text = f"{margin:g}" if margin else "As configured"
            yield (f"{text} (this replay)" if run is main_run else text), run
