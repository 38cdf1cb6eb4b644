"""Compares each segmented scan with an equivalent loop."""

import numpy as np
import pytest

from ocsvm_monitor.numerics.segments import Array, Segments, prepend_history, transform_rows

pytestmark = pytest.mark.parametrize("seed", range(8))


def create_batch(seed: int) -> tuple[Segments, Array, Array, Array]:
    rng = np.random.default_rng(seed)
    lengths = rng.choice([1, 1, 2, 5, 30, 200], rng.integers(1, 7))
    rows = Segments.from_keys(np.repeat(np.arange(len(lengths)), lengths))
    values = rng.normal(size=(rows.size, 3)).astype(np.float32)
    initial = rng.integers(0, 9, (len(lengths), 3)).astype(np.float32)
    return rows, values, rng.random(values.shape) < rng.choice([0, 0.3, 0.9, 1]), initial


def compute_expected(rows, initial, step):
    states = []
    for segment, state in enumerate(initial):
        for row in range(rows.first[segment], rows.last[segment] + 1):
            states.append(state := step(state, row))
    return pytest.approx(np.array(states), abs=1e-4)


def test_cumulative_sum(seed):
    rows, values, _, initial = create_batch(seed)
    assert rows.accumulate_sum(values, initial) == compute_expected(
        rows, initial, lambda state, i: state + values[i]
    )


def test_forward_fill(seed):
    rows, values, mask, initial = create_batch(seed)
    expected = compute_expected(rows, initial, lambda state, i: np.where(mask[i], values[i], state))
    assert rows.forward_fill(values, mask, initial) == expected


def test_run_sums(seed):
    rows, values, mask, initial = create_batch(seed)
    assert rows.accumulate_runs(mask, initial) == compute_expected(
        rows, initial, lambda state, i: (state + 1) * mask[i]
    )
    weighted = compute_expected(rows, initial, lambda state, i: (state + values[i]) * mask[i])
    assert rows.accumulate_runs(mask, initial, values) == weighted


def test_find_maxima(seed):
    rows, values, _, initial = create_batch(seed)
    expected = [values[rows.get_slice(segment)].max(axis=0) for segment in range(len(initial))]
    np.testing.assert_array_equal(rows.find_maxima(values), expected)


def test_ewma(seed):
    rows, values, mask, initial = create_batch(seed)
    expected = compute_expected(
        rows, initial, lambda state, i: np.where(mask[i], state, 0.8 * state + 0.2 * values[i])
    )
    assert rows.compute_ewma(values, np.float32(0.2) * ~mask, initial) == expected


def test_shift_rows(seed):
    rows, values, _, initial = create_batch(seed)
    for segment, initial_row in enumerate(initial):
        expected = [initial_row, *values[rows.get_slice(segment)][:-1]]
        np.testing.assert_array_equal(
            rows.shift_rows(values, initial)[rows.get_slice(segment)], expected
        )


def test_window_indices(seed):
    rows, values, mask, initial = create_batch(seed)
    history, is_sample = np.stack([initial + 20, initial + 10, initial], axis=1), mask[:, 0]
    windows = prepend_history(history, values[is_sample])[rows.compute_window_indices(is_sample, 3)]
    expected = compute_expected(
        rows, history, lambda state, i: np.vstack([state[1:], values[i]]) if is_sample[i] else state
    )
    assert windows.swapaxes(0, 1) == expected


def test_transform(seed):
    rows, values, _, initial = create_batch(seed)
    matrices = np.random.default_rng(seed).normal(size=(len(initial), 3, 5)).astype(np.float32)
    expected = compute_expected(
        rows, range(len(initial)), lambda _, i: values[i] @ matrices[rows.segment_of_row[i]]
    )
    assert transform_rows(values, rows.segment_of_row, matrices) == expected


@pytest.mark.parametrize("width", [3, 70, 300])
@pytest.mark.parametrize("vector_shape", [(), (4,)])
def test_transform_of_any_width_and_of_several_vectors_per_row(seed, width, vector_shape):
    rng = np.random.default_rng(seed)
    model = np.arange(6).repeat([1, 2, 30, 1, 14, 3])
    vectors = rng.normal(size=(51, *vector_shape, width))
    matrices = rng.normal(size=(6, width, width))
    expected = [
        vector @ matrices[model_index] for vector, model_index in zip(vectors, model, strict=True)
    ]
    np.testing.assert_allclose(transform_rows(vectors, model, matrices), expected, atol=1e-9)
