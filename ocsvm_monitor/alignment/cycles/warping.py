"""Puts cycles of unequal length on one time axis, by resampling and dynamic time warping."""

import numpy as np

from ocsvm_monitor.ingest.samples import Floats, Ints

MAX_POINT_COST = 0.25  # per signal, in template ranges, so that one faulty signal is outvoted
STRETCH_COST = 0.02  # for repeating or omitting one point
SKIP_COST = 0.5  # for omitting any number of points, as in a pause


def resample(time: Floats, values: Floats, end: float, step: float) -> Floats:
    """The mean of each `step` seconds from `time[0]` to `end`. A value holds until the next one.

    NaN is bridged by the signal's previous value. A signal that is mostly NaN becomes all NaN.
    """
    if (is_missing := np.isnan(values)).any():
        first = is_missing.argmin(axis=0)
        source = np.where(is_missing, first, np.arange(len(time))[:, None])
        values = np.take_along_axis(values, np.maximum.accumulate(source), axis=0)
        values[:, is_missing.mean(axis=0) > 0.5] = np.nan
    knots = np.append(time, max(end, time[-1] + step * 1e-6)) - time[0]
    edges = np.linspace(0, knots[-1], max(round(knots[-1] / step), 1) + 1)
    offsets = values - values[0]  # keeps a constant signal exactly constant
    areas = offsets * np.diff(knots)[:, None]
    row = np.minimum(knots.searchsorted(edges, "right") - 1, len(time) - 1)
    integral = (areas.cumsum(axis=0) - areas)[row] + offsets[row] * (edges - knots[row])[:, None]
    return np.asarray(values[0] + np.diff(integral, axis=0) / edges[1])


def find_warping_path(template: Floats, points: Floats) -> Ints:
    """Per point of `template`, the index of the matching one of `points`. It never decreases.

    Both are points x signals, in units of the template's range. The match may begin and end
    anywhere, so a pause before, after or within the cycle is left out.
    """
    distances = np.abs(template.T[:, :, None] - points.T[:, None, :], dtype=np.float32)
    totals = np.fmin(distances, MAX_POINT_COST, out=distances).sum(axis=0)
    totals = np.pad(totals, ((0, 0), (2, 0)), constant_values=np.inf)
    for previous, current in zip(totals, totals[1:, 2:], strict=False):
        best = np.minimum(previous[2:], previous[:-2]) + STRETCH_COST
        np.minimum(best, previous[1:-1], out=best)
        np.minimum(best, np.minimum.accumulate(previous[:-2]) + SKIP_COST, out=best)
        current += best
    path = [index := int(totals[-1].argmin())]
    for previous in totals[-2::-1]:
        far = int(previous[:index].argmin())
        double, single, repeat = previous[index - 2 : index + 1].tolist()
        _, index = min(
            (single, index - 1),
            (double + STRETCH_COST, index - 2),
            (repeat + STRETCH_COST, index),
            (previous[far] + SKIP_COST, far),
        )
        path.append(index)
    return np.array(path[::-1]) - 2
