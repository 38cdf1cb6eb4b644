"""ADERH: an ensemble of random pairs of hyperspheres (Durani et al., 2025), fixed at fit time.

Each member pairs a few baseline rows, and puts a sphere with R² = ‖a − b‖²/2 at each end of a pair.
A sphere's density is the number of baseline rows whose nearest covering sphere it is, divided by
R², as a fraction of the member's largest density. A row costs (1 − density) · dist²/R² in its
nearest covering sphere, or 1 in a member that does not cover it.

Coverage is binary, so one rounding error could change a score. Features are therefore quantised to
a grid that is fine enough to lose no information, and coarse enough that every squared distance
near the baseline is an integer that float64 holds exactly, in any order of summation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from ocsvm_monitor.estimators.arrays import Arrays, Floats, Indices
from ocsvm_monitor.estimators.base import Estimator
from ocsvm_monitor.estimators.options import OptionError

EXACT_BITS = 53  # float64 holds integers up to 2 to this power exactly.
MAX_BASELINE_ROWS = 50_000  # For the densities and the ranking. Each row takes 3 kB during a fit.
TILE_VALUE_COUNT = 65_536  # Distances computed at a time, so that they stay in a core's cache.


@dataclass(frozen=True, eq=False)
class Spheres:
    """The field names are the array names in saved archives."""

    low: Floats
    step: Floats  # Of the grid, per feature.
    centres: Floats  # In grid units: (position in the member, member, feature).
    squared_radii: Floats  # (position, member)
    sparsity: Floats  # 1 − density: (position, member)

    def compute_raw_values(self, features: Floats) -> Floats:
        return np.concatenate([self.score_covers(*cover) for cover in self.find_covers(features)])

    def score_covers(self, sphere: Indices, squared_distance: Floats) -> Floats:
        """The negated mean cost over the members, so that higher is more normal."""
        cost: Floats = self._cost_per_distance.take(sphere) * squared_distance
        cost[sphere == self.sparsity.size] = 1.0
        raw_values: Floats = -cost.mean(axis=1)
        return raw_values

    def find_covers(self, features: Floats) -> Iterator[tuple[Indices, Floats]]:
        """Yields, per tile of rows, each member's nearest covering sphere and its squared distance.

        Spheres are indexed as in the flattened arrays. The index `sparsity.size` means not covered.
        """
        sphere_count, member_count = self.sparsity.shape
        radix = _compute_radix(sphere_count)
        terms, threshold, offset = self._terms
        points = np.ones((len(features), features.shape[1] + 2))
        points[:, :-2] = np.rint((features - self.low) / self.step)
        points[:, -2] = np.vecdot(points[:, :-2], points[:, :-2])
        tile_rows = max(TILE_VALUE_COUNT // member_count, 1)
        for start in range(0, len(points), tile_rows):
            tile = points[start : start + tile_rows]
            best = np.zeros((len(tile), member_count))
            for position in range(sphere_count):
                proximity = tile @ terms[position]
                proximity *= proximity >= threshold[position]
                np.maximum(best, proximity, out=best)
            key = (offset - best).astype(np.intp)
            sphere = (key & (radix - 1)) * member_count + np.arange(member_count)
            sphere[best == 0] = self.sparsity.size
            yield sphere, (key >> (radix.bit_length() - 1)).astype(np.float64)

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, float]:
        """point @ terms = offset − (radix · dist² + position), at least `threshold` if covered.

        The position is in the low bits, so one maximum finds both the distance and the sphere.
        """
        sphere_count = len(self.centres)
        radix, position = _compute_radix(sphere_count), np.arange(sphere_count)[:, None]
        limit = radix * np.floor(self.squared_radii) + position
        offset = float(limit.max()) + 1
        constant = offset - radix * np.vecdot(self.centres, self.centres) - position
        terms = np.dstack((2 * radix * self.centres, np.full_like(constant, -radix), constant))
        return np.ascontiguousarray(terms.transpose(0, 2, 1)), offset - limit, offset

    @cached_property
    def _cost_per_distance(self) -> Floats:
        return np.append(self.sparsity / np.maximum(self.squared_radii, 0.5), 0.0)

    def get_state(self) -> tuple[dict[str, Any], Arrays]:
        return {}, {name: getattr(self, name) for name in self.__dataclass_fields__}


@dataclass(kw_only=True, eq=False)
class Aderh(Estimator[Spheres]):
    """Robust to some anomalies in the baseline. docs/python.md describes each option."""

    members: Annotated[int, Meta(ge=1, le=2048)] = 256
    rows_per_member: Annotated[int, Meta(ge=2, le=256)] = 18

    kind: ClassVar[str] = "aderh"

    def _validate_options(self) -> None:
        super()._validate_options()
        if self.rows_per_member % 2:
            raise OptionError("rows_per_member", "rows_per_member must be even, to make pairs")

    def _restore_model(self, description: dict[str, Any], arrays: Arrays) -> Spheres:
        return Spheres(**{name: arrays[name] for name in Spheres.__dataclass_fields__})

    def _fit_model(self, features: Floats) -> tuple[Spheres, Floats]:
        rng = np.random.default_rng(self.seed)
        spheres = self._sample_spheres(features, rng)
        if len(features) > MAX_BASELINE_ROWS:
            features = features[rng.choice(len(features), MAX_BASELINE_ROWS, replace=False)]
        covers, total_sphere_count = list(spheres.find_covers(features)), spheres.sparsity.size
        counts = sum(
            np.bincount(sphere.ravel(), minlength=total_sphere_count + 1) for sphere, _ in covers
        )
        # A pair of equal rows has radius 0 and covers only their duplicates, at no cost. Its
        # density is set to 0, since otherwise the relative density of all other spheres would
        # vanish.
        radii = np.where(spheres.squared_radii > 0, spheres.squared_radii, np.inf)
        density = np.asarray(counts)[:total_sphere_count].reshape(radii.shape) / radii
        max_density = density.max(axis=0)
        spheres = replace(
            spheres, sparsity=1 - density / np.where(max_density > 0, max_density, 1.0)
        )
        return spheres, np.concatenate([spheres.score_covers(*cover) for cover in covers])

    def _sample_spheres(self, features: Floats, rng: np.random.Generator) -> Spheres:
        row_count, column_count = features.shape
        sphere_count = min(self.rows_per_member, max(row_count // 2 * 2, 2))
        rows = [
            rng.choice(row_count, sphere_count, replace=row_count < 2) for _ in range(self.members)
        ]
        # No partial sum for a covered row exceeds 8 · radix · column_count · cell_count².
        overhead_bits = math.ceil(math.log2(8 * _compute_radix(sphere_count) * column_count))
        cell_count = 2 ** ((EXACT_BITS - overhead_bits) // 2)
        low, span = features.min(axis=0), np.ptp(features, axis=0)
        step = np.where(span > 0, span, 1.0) / cell_count
        centres = np.rint((features[np.transpose(rows)] - low) / step)
        differences = centres[0::2] - centres[1::2]
        squared_radii = np.repeat(np.vecdot(differences, differences) / 2, 2, axis=0)
        return Spheres(low, step, centres, squared_radii, np.ones_like(squared_radii))


def _compute_radix(sphere_count: int) -> int:
    """The smallest power of two that is at least `sphere_count`."""
    return 1 << (sphere_count - 1).bit_length()
