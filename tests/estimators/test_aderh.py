import numpy as np
import pytest

from ocsvm_monitor import Aderh
from ocsvm_monitor.estimators.archive import unpack_archive
from tests.estimators.test_solver import generate_normal_rows


def find_nearest_cover(point, centres, squared_radii):
    distances = ((centres - point) ** 2).sum(axis=1)
    covering = np.flatnonzero(distances <= squared_radii)
    if not len(covering):
        return None, None
    nearest = covering[distances[covering].argmin()]
    return nearest, distances[nearest]


@pytest.mark.parametrize("rows_per_member", [2, 16, 18])
def test_raw_value_matches_a_row_by_row_reference(rows_per_member):
    baseline = generate_normal_rows(80, 3) * [1, 10, 100]
    probes = generate_normal_rows(40, 3, seed=1) * [2, 20, 200]
    model = Aderh(members=7, rows_per_member=rows_per_member).fit(baseline)
    arrays = unpack_archive(model.to_bytes())[1]
    grid = arrays["centres"][..., :3].transpose(1, 0, 2)
    members = grid * arrays["step"][:3] / np.ptp(baseline / baseline.std(axis=0), axis=0)
    low, span = baseline.min(axis=0), np.ptp(baseline, axis=0)
    costs = np.ones((len(members), len(probes)))
    for cost, centres in zip(costs, members, strict=True):
        squared_radii = np.repeat(((centres[::2] - centres[1::2]) ** 2).sum(axis=1) / 2, 2)
        covers = [
            find_nearest_cover(row, centres, squared_radii)[0] for row in (baseline - low) / span
        ]
        density = np.array([covers.count(i) for i in range(len(centres))]) / squared_radii
        for i, probe in enumerate((probes - low) / span):
            sphere, distance = find_nearest_cover(probe, centres, squared_radii)
            if sphere is not None:
                cost[i] = (1 - density[sphere] / density.max()) * distance / squared_radii[sphere]
    assert -model.raw_value(probes) == pytest.approx(costs.mean(axis=0), abs=1e-4)


def test_anomalies_are_detected_despite_a_contaminated_baseline():
    baseline = np.vstack([generate_normal_rows(980, 4), generate_normal_rows(20, 4, seed=1) + 7])
    assert Aderh().fit(baseline).is_anomaly(generate_normal_rows(50, 4, seed=2) + 7).mean() > 0.9
