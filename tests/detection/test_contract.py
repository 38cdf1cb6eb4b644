"""The contract of every detector, each tested on readings that exceed its limit."""

import pickle

import numpy as np
import pytest

from ocsvm_monitor.detection import parameters, scoring
from ocsvm_monitor.detection.detectors import CHARTS, DETECTORS, MISSING, STUCK
from ocsvm_monitor.detection.detectors.missing_value import MissingInput
from ocsvm_monitor.detection.model import DetectionState
from ocsvm_monitor.detection.protocol import Batch, TrainingSet
from ocsvm_monitor.detection.training import FitConfig, FitPriors, fit_model
from ocsvm_monitor.numerics.segments import Segments

PERIOD_SECONDS, TRAINING_COUNT, LIVE_COUNT, SIGNAL_COUNT = 600.0, 1200, 900, 4
STEP_START = 100

parametrize_detectors = pytest.mark.parametrize(
    "detector", DETECTORS, ids=lambda detector: detector.name
)


@pytest.fixture(autouse=True)
def _ignore_float_errors():
    """As the engine does: a disabled limit is 1 / 0."""
    with np.errstate(all="ignore"):
        yield


def create_values(seed):
    """Healthy rows, then a step, more noise, a stuck and a missing signal."""
    rng = np.random.default_rng(seed)
    values = 100 + rng.normal(size=(TRAINING_COUNT + LIVE_COUNT, SIGNAL_COUNT))
    values[:, 1] += values[:, 0]
    training, live = np.split(values, [TRAINING_COUNT])
    live[STEP_START:400, 0] += 30
    live[500:600, 1] += rng.normal(0, 30, 100)
    live[620:720, 2] = live[620, 2]
    live[750:800, 3] = np.nan
    return training, live


def fit_tables(values):
    is_true, no_signal = np.ones(len(values), bool), np.zeros(SIGNAL_COUNT, bool)
    time, withheld = PERIOD_SECONDS * np.arange(len(values)), np.zeros(values.shape, bool)
    data = TrainingSet(time, PERIOD_SECONDS * is_true, values, withheld, is_true, time > 0)
    config = FitConfig(tuple("abcd"), no_signal, no_signal, no_signal)
    return fit_model(config, data, FitPriors()).model.tables.take(None)


def compute_scores(detector, training, live, split_indices=(), copy_state=lambda state: state):
    tables, parts = fit_tables(training), []
    state = DetectionState.create(SIGNAL_COUNT).take(None)
    missing = MISSING.create_state(SIGNAL_COUNT).take(None)
    for index in np.split(np.arange(len(live)), split_indices):
        model, values = np.zeros(len(index), np.intp), live[index]
        batch = Batch(
            Segments.from_keys(model),
            model,
            PERIOD_SECONDS * index,
            PERIOD_SECONDS + model,
            values,
            None,
        )
        result = scoring.score_batch(tables, batch, scoring.ScoringControls(), state)
        gaps = MissingInput(batch.rows, model, values, np.ones(values.shape, bool))
        scores = dict(zip(CHARTS, result.chart_scores, strict=True))
        scores |= {STUCK: result.stuck, MISSING: MISSING.score_batch(tables.missing, gaps, missing)}
        parts.append(scores[detector])
        state, missing = copy_state(state), copy_state(missing)
    # Beyond its limit, a run only has to stay beyond it.
    return np.concatenate(parts).clip(max=None if detector in CHARTS else 1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


@parametrize_detectors
def test_score_reaches_the_limit_only_on_a_fault(detector):
    scores = compute_scores(detector, *create_values(0))
    assert scores[:STEP_START].max() < 1 <= scores.max()


@parametrize_detectors
@pytest.mark.parametrize("split_count", [3, 200])
def test_any_batch_split_gives_the_same_scores(detector, split_count):
    values = create_values(split_count)
    split_indices = np.unique(np.random.default_rng(0).integers(1, LIVE_COUNT, split_count))
    assert_close(
        compute_scores(detector, *values, split_indices), compute_scores(detector, *values)
    )


@parametrize_detectors
def test_state_is_restored_from_its_arrays(detector):
    def copy_state(state):
        copy = (
            DetectionState.create(SIGNAL_COUNT)
            if hasattr(state, "charts")
            else MISSING.create_state(SIGNAL_COUNT)
        )
        arrays = pickle.loads(pickle.dumps(state.get_arrays()))
        for path, owner, name in copy.iterate_arrays():
            setattr(owner, name, arrays[path])
        return copy

    values, split_indices = create_values(1), np.arange(7, LIVE_COUNT, 31)
    np.testing.assert_array_equal(
        compute_scores(detector, *values, split_indices, copy_state),
        compute_scores(detector, *values, split_indices),
    )


@parametrize_detectors
def test_scattered_missing_values_give_finite_scores_and_no_alarm(detector):
    rng = np.random.default_rng(2)
    values = [np.where(rng.random(part.shape) < 0.1, np.nan, part) for part in create_values(2)]
    scores = compute_scores(detector, *values)
    assert np.isfinite(scores).all()
    assert scores[:STEP_START].max() < 1 <= scores.max()


@parametrize_detectors
def test_scores_are_invariant_to_signal_order(detector):
    values, order = create_values(3), [2, 0, 3, 1]
    permuted = compute_scores(detector, *(part[:, order] for part in values))
    assert_close(permuted, compute_scores(detector, *values)[:, order])


@parametrize_detectors
def test_scores_are_invariant_to_units_and_offsets(detector):
    values, scale, offset = create_values(4), [1e-4, 1, 3.7, 1e5], [0, 1e7, -2000, 273.15]
    converted = compute_scores(detector, *(part * scale + offset for part in values))
    assert_close(converted, compute_scores(detector, *values))


@parametrize_detectors
def test_no_fault_reaches_the_limit_before_the_latency(detector):
    training, live = create_values(5)
    live[STEP_START:, 0] += np.nan if detector is MISSING else 1e5
    first = np.flatnonzero(compute_scores(detector, training, live).max(axis=1) >= 1)[0]
    assert first + 1 - STEP_START >= detector.min_latency_readings


def test_there_are_at_most_40_tuning_constants():
    assert len([name for name in vars(parameters) if name.isupper()]) <= 40
