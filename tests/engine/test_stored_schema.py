"""The stored schema: round trips, lost caches, and arrays of the wrong shape."""

import copy

import msgspec
import numpy as np
import pytest
from msgspec.structs import asdict, replace

from ocsvm_monitor.detection import model as detection_model
from ocsvm_monitor.detection.model import ModelParameters
from ocsvm_monitor.engine.baseline.store import Baseline
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.persistence import model_archive, schema
from ocsvm_monitor.engine.persistence.codec import decode, encode
from ocsvm_monitor.errors import InputError
from tests.engine.harness import LEARN_ROWS, NOISE_SIGMAS, PUMP, EngineHarness, shift_signal


def to_builtins(value):
    match value:
        case msgspec.Struct():
            return to_builtins(asdict(value))
        case Baseline():
            fields = (name for name in value.__slots__ if not name.startswith("_"))
            return to_builtins([value.rows.tobytes(), *(getattr(value, name) for name in fields)])
        case dict():
            return {key: to_builtins(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(to_builtins, value))
        case np.ndarray():
            return value.astype(np.float32)
    return value


def get_asset(harness, name=PUMP):
    return harness.engine._registry.assets[name]


@pytest.fixture(scope="module")
def populated_harness():
    """An asset with a value in every stored type."""
    harness = (
        EngineHarness(period=300, baseline={"max_readings": 800})
        .feed_rows(2000)
        .feed_rows(40, current=10)
        .feed_rows(100)
    )
    harness.call_engine(
        Engine.set_named_faults, PUMP, {harness.get_raised_alarms()[0].start}, set()
    )
    harness.feed_rows(60, vibration=12).call_engine(Engine.mark_normal, PUMP)
    harness.feed_rows(200, vibration=12).feed_rows(40, vibration=12, flow=10).call_engine(
        Engine.shelve, PUMP, 1e6
    )
    memory = get_asset(harness).mode_state.training_data
    assert memory.episodes and memory.accepted and memory.reference and memory.history.days
    return harness


def test_every_in_memory_field_survives_a_round_trip(populated_harness):
    """After adding a field, add it to engine/persistence/schema.py with a default."""
    restarted = copy.deepcopy(populated_harness).restart({PUMP: populated_harness.dump_parts()})
    before, after = (
        to_builtins(
            [
                asset.mode_state.training_data,
                asset.mode_state.model_state,
                asset.alarms,
                asset.alarm_history,
                asset.undo_stack,
            ]
        )
        for asset in map(get_asset, (populated_harness, restarted))
    )
    np.testing.assert_equal(after, before)


def test_no_stored_record_contains_an_in_memory_type():
    def list_structs(node):
        if isinstance(node, msgspec.inspect.StructType):
            yield node.cls
        children = asdict(node).values() if isinstance(node, msgspec.Struct) else node
        for child in children:
            if isinstance(child, msgspec.Struct | tuple):
                yield from list_structs(child)

    roots = schema.StatusPart, schema.ModelPart, schema.BaselinePart, schema.UndoPart, schema.Model
    structs = set(list_structs(msgspec.inspect.multi_type_info(roots)))
    assert schema.Cause in structs
    assert {struct.__module__ for struct in structs} == {schema.__name__}


def test_a_model_of_another_version_is_fitted_again_and_no_reading_is_missed(monkeypatch):
    harness = (
        EngineHarness(inline_fits=False)
        .feed_rows(LEARN_ROWS)
        .run_fits()
        .feed_rows(100)
        .feed_rows(30, flow=10)
    )
    saved = {PUMP: harness.dump_parts()}
    monkeypatch.setattr(detection_model, "PIPELINE_VERSION", detection_model.PIPELINE_VERSION + 1)
    harness.restart(saved).call_engine(Engine.set_named_faults, PUMP, set(), set())
    with pytest.raises(InputError, match="pending fit"):
        harness.call_engine(Engine.mark_normal, PUMP)
    assert np.isfinite(
        harness.feed_rows(200, flow=10).run_fits().get_score_column("severity")[-200:]
    ).all()
    assert "another version" in harness.get_warnings()[0]
    assert harness.get_active_alarms() == {"anomaly": "flow"} and len(harness.events) == 1


@pytest.mark.parametrize(
    "lost_parts", [("model",), ("baseline",), ("model", "baseline")], ids="+".join
)
def test_a_small_step_stays_active_when_its_model_or_baseline_is_lost(lost_parts):
    harness = EngineHarness(period=300).feed_rows(3000).feed_rows(100, flow=3)
    assert harness.get_active_alarms() == {"anomaly": "flow"}
    harness.restart(
        {
            PUMP: {
                part: data for part, data in harness.dump_parts().items() if part not in lost_parts
            }
        }
    )
    assert not harness.feed_rows(2000, flow=3).get_cleared_alarms()
    if "baseline" not in lost_parts:
        assert not harness.feed_rows(200).get_active_alarms()


@pytest.mark.parametrize(
    "lost_parts", [("model",), ("baseline",), ("model", "baseline")], ids="+".join
)
def test_drift_stays_active_when_its_model_or_baseline_is_lost(lost_parts):
    harness = EngineHarness(period=600).feed_rows(1500)
    harness.feed_table(
        shift_signal(harness.generate_healthy(3000), "flow", np.linspace(0, 6, 3000))
    )
    assert harness.get_active_alarms() == {"drift": "flow"}
    harness.restart(
        {
            PUMP: {
                part: data for part, data in harness.dump_parts().items() if part not in lost_parts
            }
        }
    )
    assert harness.feed_rows(1500, flow=6).get_active_alarms() == {"drift": "flow"}
    assert "drift" not in [alarm.kind for alarm in harness.get_cleared_alarms()]


def test_a_mark_normal_whose_fit_is_lost_takes_effect_with_the_next_one():
    harness = (
        EngineHarness(inline_fits=False)
        .feed_rows(LEARN_ROWS)
        .run_fits()
        .feed_rows(300)
        .run_fits()
        .feed_rows(60, flow=10)
    )
    harness.call_engine(Engine.mark_normal, PUMP)
    harness.call_engine(Engine.report_lost_fit, harness.engine.take_fit_request(), "out of memory")
    for restarted in copy.deepcopy(harness).crash(), harness:
        restarted.feed_rows(200, flow=10).run_fits().feed_rows(300, flow=10)
        assert (restarted.get_status().state, restarted.get_active_alarms()) == ("watching", {})


@pytest.mark.parametrize("path", ModelParameters.create(1).get_arrays())
def test_an_import_with_a_misshapen_model_array_is_fitted_from_its_baseline(
    populated_harness, path
):
    source = copy.deepcopy(populated_harness)
    tables = get_asset(source).mode_state.model.tables
    owner, field = next(
        (owner, field) for array_path, owner, field in tables.iterate_arrays() if array_path == path
    )
    array = getattr(owner, field)
    setattr(owner, field, np.ones(tuple(size + 3 for size in array.shape) or 2, array.dtype))
    harness = EngineHarness(period=300).learn_baseline("other")
    harness.call_engine(Engine.import_model, PUMP, model_archive.pack_asset(get_asset(source)))
    assert harness.get_status().last_fit == harness.wall_time
    for name in "pump", "other":
        assert harness.restart().feed_rows(5, name).get_status(f"g/{name}").score is not None


@pytest.mark.parametrize(
    "path",
    [
        *("baseline.origin", "baseline.recent", "history.maxima", "history.sigma"),
        *("history.features", "reference.values", "reference.time", "reference.walk"),
    ],
)
def test_an_import_with_misshapen_training_data_is_rejected(populated_harness, path):
    parts = model_archive.unpack_parts(populated_harness.engine.export_model(PUMP))
    stored = decode(parts["baseline"], schema.BaselinePart)
    record_name, field = path.split(".")
    record = getattr(stored.modes[0], record_name)
    setattr(record, field, np.repeat(getattr(record, field), 2, axis=-1))
    harness = EngineHarness()
    with pytest.raises(InputError, match="invalid"):
        harness.call_engine(
            Engine.import_model,
            PUMP,
            model_archive.pack_parts(parts | {"baseline": encode(stored)}),
        )
    assert harness.engine.list_names() == []


@pytest.mark.parametrize("has_no_stored_limits", [False, True])
def test_a_step_within_the_new_limits_stays_active_only_without_stored_limits(has_no_stored_limits):
    """As after a migration, when the step was found by a more sensitive model."""
    harness = EngineHarness(baseline={"refit_every": "never"})
    harness.feed_table(
        shift_signal(
            harness.generate_healthy(LEARN_ROWS), "flow", 3 * np.sin(np.arange(LEARN_ROWS) / 15)
        )
    )
    harness.feed_rows(40, flow=200)
    (deviation,) = get_asset(harness).alarms.deviations
    step = 0.45 * float(deviation.limits["ewma_residual"][0])
    deviation.cause = replace(deviation.cause, actual=32 + step, expected=32.0)
    deviation.limits = {} if has_no_stored_limits else deviation.limits
    harness.restart(
        {PUMP: {part: data for part, data in harness.dump_parts().items() if part != "model"}}
    )
    assert (
        bool(harness.feed_rows(200, flow=step / NOISE_SIGMAS["flow"]).get_active_alarms())
        == has_no_stored_limits
    )
    assert not harness.feed_rows(200).get_active_alarms()
