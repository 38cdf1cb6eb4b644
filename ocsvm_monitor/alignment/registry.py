"""The AssetAligner of each asset, within the configured limits."""

from collections import defaultdict
from collections.abc import Iterator

from ocsvm_monitor.alignment.asset_aligner import AssetAligner
from ocsvm_monitor.alignment.partial_reading import PartialReading, SharedSignals
from ocsvm_monitor.alignment.reading_buffer import CompletedReading
from ocsvm_monitor.config.settings import Group, Settings


def has_fragmented_readings(group: Group) -> bool:
    """Whether the config implies that a reading may span several messages."""
    return (
        group.format != "json"
        or any("{signal" in topic for topic in group.topic)
        or any("{asset}" in (signal.topic or "") for signal in group.signals.values())
    )


class AlignerRegistry:
    def __init__(self, settings: Settings, completed: list[CompletedReading]) -> None:
        self.by_name: dict[str, AssetAligner] = {}
        self.by_group: defaultdict[str, dict[str, AssetAligner]] = defaultdict(dict)
        self.shared_signals: defaultdict[str, SharedSignals] = defaultdict(SharedSignals)
        # An ordered set. These assets may no longer exist, so live assets evict them.
        self.retained_only_assets: dict[AssetAligner, None] = {}
        self._completed = completed
        self.configure(settings)

    def __iter__(self) -> Iterator[AssetAligner]:
        return iter(list(self.by_name.values()))

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.is_fragmented = {
            name: has_fragmented_readings(group) for name, group in settings.groups.items()
        }
        for aligner in self:
            name = aligner.partial.layout.group
            if name in settings.groups:
                asset_settings = settings.groups[name].get_asset_settings(aligner.partial.asset)
                aligner.configure(asset_settings, is_fragmented=self.is_fragmented[name])
            else:
                self.remove(aligner)
        for name, group in settings.groups.items():
            signals_with_topic = [key for key, signal in group.signals.items() if signal.topic]
            self.shared_signals[name].configure(
                signals_with_topic, settings.limits.signals_per_asset
            )
            for asset_name in group.assets.keys() - self.by_group[name].keys():
                self.add(name, asset_name)

    def admit(self, group: str, asset: str, *, is_live: bool) -> AssetAligner | None:
        """Add an asset, or return None if `limits.assets` is reached and none can be evicted."""
        is_listed = asset in self.settings.groups[group].assets
        if len(self.by_name) >= self.settings.limits.assets and not is_listed:
            if not (is_live and self.retained_only_assets):
                return None
            self.remove(next(iter(self.retained_only_assets)))
        aligner = self.add(group, asset)
        if not is_live:
            self.retained_only_assets[aligner] = None
        return aligner

    def add(self, group: str, asset: str) -> AssetAligner:
        partial = PartialReading(group, asset, self.shared_signals[group], self._completed)
        settings = self.settings.groups[group].get_asset_settings(asset)
        aligner = AssetAligner(partial, settings, is_fragmented=self.is_fragmented[group])
        self.by_name[aligner.name] = self.by_group[group][asset] = aligner
        return aligner

    def remove(self, aligner: AssetAligner) -> None:
        del (
            self.by_name[aligner.name],
            self.by_group[aligner.partial.layout.group][aligner.partial.asset],
        )
        self.retained_only_assets.pop(aligner, None)
        aligner.deadline = float("inf")
