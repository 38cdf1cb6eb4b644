"""The signals that describe one cycle. A source signal's own name stands for its mean."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ocsvm_monitor.alignment.cycles.boundary import Boundary
from ocsvm_monitor.alignment.cycles.profile import Profile

DURATION, RUNNING = "cycle.duration", "cycle.running"
MIN_DURATION_CHANGE_STEPS = 1.5  # of the template
EXTREME_RATIO = 2.0  # of a phase's minimum change, since an extreme is a single sample


class Feature(NamedTuple):
    source: str
    statistic: Literal["min", "max", "phase"]
    part: str
    """In words, to follow the source's name: `maximum`, `from 7 to 12 s`."""
    min_change: float = 0.0
    points: tuple[int, int] = (0, 0)
    """Of a phase, its range of template points."""


class CycleModel(msgspec.Struct, frozen=True, dict=True):
    """How an asset's readings are cut into cycles. It is fixed until the asset learns anew."""

    boundary: Boundary
    signals: tuple[str, ...]
    """The numeric source signals: the columns of `profile`."""
    profile: Profile | None = None
    rows_per_cycle: float = 1.0
    """Above 1 if the cycle was recognised, since a configured count of readings then means rows."""
    skipped_seconds: float = 0.0
    """The learning time that had passed when the cycle was recognised."""

    @cached_property
    def features(self) -> Mapping[str, Feature]:
        """Those beside the means, by name."""
        profile, features = self.profile, {}
        min_changes = profile.compute_min_changes() if profile else np.zeros(len(self.signals))
        phases = profile.phases if profile else [[] for _ in self.signals]
        for source, min_change, spans in zip(
            self.signals, min_changes.tolist(), phases, strict=True
        ):
            if source == self.boundary.signal and self.boundary.level is None:
                continue
            features[f"{source}.min"] = Feature(
                source, "min", "minimum", EXTREME_RATIO * min_change
            )
            features[f"{source}.max"] = Feature(
                source, "max", "maximum", EXTREME_RATIO * min_change
            )
            for start, end in spans:
                assert profile
                first, last = (float(f"{point * profile.step:.3g}") for point in (start, end - 1))
                part = f"from {first:g} to {last:g} s"
                feature = Feature(source, "phase", part, min_change, (start, end))
                features[f"{source} {part}"] = feature
        return features

    def is_derived(self, signal: str) -> bool:
        return signal in (DURATION, RUNNING) or signal in self.features

    def describe(self) -> str:
        duration = f" of about {self.profile.duration:.4g} s" if self.profile else ""
        return f"one reading per cycle{duration}, which begins {self.boundary.describe()}"
