import warnings

import numpy as np
import pytest

from ocsvm_monitor.numerics import statistics


@pytest.mark.parametrize("shape", [(1,), (50,), (1, 3), (50, 1), (200, 7)])
@pytest.mark.parametrize("missing_fraction", [0, 0.3, 1])
def test_statistics_agree_with_numpy_and_do_not_modify_their_input(shape, missing_fraction):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(shape) < missing_fraction, np.nan, rng.normal(size=shape))
    original, fractions = values.copy(), (0, 0.1, 0.5, 0.999, 1)
    with warnings.catch_warnings(action="ignore"):
        quantiles, mean = np.nanquantile(values, fractions, axis=0), np.nanmean(values, axis=0)
    np.testing.assert_allclose(
        statistics.compute_quantiles(values, *fractions), quantiles, strict=True
    )
    np.testing.assert_allclose(statistics.compute_mean(values), mean, strict=True)
    np.testing.assert_array_equal(values, original)


def test_quantiles_of_blocks_keep_their_shape():
    values = np.random.default_rng(0).normal(size=(20, 4, 3))
    expected = np.quantile(values, (0.1, 0.9), axis=0)
    np.testing.assert_allclose(
        statistics.compute_quantiles(values, 0.1, 0.9), expected, strict=True
    )


def test_no_rows_give_nan():
    empty = np.empty((0, 3))
    for statistic in (statistics.compute_mean, statistics.compute_median):
        np.testing.assert_array_equal(statistic(empty), np.full(3, np.nan), strict=True)


def test_winsorized_moments_ignore_one_outlier():
    values = np.random.default_rng(0).normal(5, 2, (2000, 1))
    values[7] = 1e9
    mean, sigma = statistics.compute_winsorized_moments(values, 0.005)
    assert (mean[0], sigma[0]) == pytest.approx((5, 2), rel=0.05)
