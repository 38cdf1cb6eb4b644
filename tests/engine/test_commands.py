"""Operator commands. The effect of each must survive a crash immediately after it."""

import numpy as np
import pytest

from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.offline_models import describe_model, is_model_archive, learn_model
from ocsvm_monitor.engine.persistence import model_archive, schema
from ocsvm_monitor.errors import InputError
from tests.engine.harness import (
    LEARN_ROWS,
    NOISE_SIGMAS,
    PUMP,
    EngineHarness,
    create_readings,
    create_settings,
    drop_signals,
    generate_healthy,
    shift_signal,
)

NO_REFITS = {"refit_every": "never"}


def run_command_and_crash(harness, command, *arguments):
    response = harness.call_engine(command, *arguments)
    harness.crash()
    return response


@pytest.mark.parametrize("fault_rows", [30, 400])
@pytest.mark.parametrize("inline", [True, False])
def test_mark_normal_learns_the_new_state_and_keeps_the_old(fault_rows, inline):
    harness = (
        EngineHarness(inline_fits=inline).feed_rows(1000).run_fits().feed_rows(fault_rows, flow=20)
    )
    run_command_and_crash(harness, Engine.mark_normal, PUMP)
    harness.feed_rows(300, flow=20).run_fits().feed_rows(200).feed_rows(200, flow=20)
    assert (
        harness.get_status().state == "watching"
        and len(harness.get_raised_alarms()) == 1
        and not harness.get_active_alarms()
    )
    assert harness.feed_rows(30, flow=20, current=10).get_active_alarms() == {"anomaly": "current"}


def test_mark_normal_accepts_wear():
    harness = EngineHarness(period=300, baseline={"learn": "3d"}).feed_rows(4 * 288)
    table = harness.generate_healthy(3000)
    table["flow"] += np.linspace(0, 6, 3000) * NOISE_SIGMAS["flow"]
    assert "drift" in harness.feed_table(table).get_active_alarms()
    run_command_and_crash(harness, Engine.mark_normal, PUMP)
    assert not harness.feed_rows(1000, flow=6).get_active_alarms()


def test_mark_normal_accepts_a_missing_sensor():
    harness = EngineHarness().learn_baseline()
    assert harness.feed_table(
        drop_signals(harness.generate_healthy(60), "flow")
    ).get_active_alarms() == {"sensor": "flow"}
    run_command_and_crash(harness, Engine.mark_normal, PUMP)
    assert not harness.feed_table(
        drop_signals(harness.generate_healthy(600), "flow")
    ).get_active_alarms()
    assert harness.get_status().state == "watching"


def test_mark_normal_needs_an_alarm_that_is_not_a_limit():
    harness = EngineHarness(signals={"flow": {"high": 1}}).feed_rows(10)
    with pytest.raises(InputError, match="low and high"):
        harness.call_engine(Engine.mark_normal, PUMP)


def test_shelving_marks_alarms_without_hiding_them_and_expires():
    harness = EngineHarness().learn_baseline()
    run_command_and_crash(harness, Engine.shelve, PUMP, 3600)
    assert harness.get_status().shelved_until == harness.wall_time + 3600
    assert harness.feed_rows(30, flow=10).get_active_alarms() and harness.events[0].is_shelved
    assert harness.advance_time(3600).crash().get_status().shelved_until is None
    assert not harness.feed_rows(100).events[-1].is_shelved


def test_shelve_and_unshelve_roll_back():
    harness = EngineHarness().feed_rows(5)
    run_command_and_crash(harness, Engine.shelve, PUMP, 3600)
    run_command_and_crash(harness, Engine.unshelve, PUMP)
    assert harness.get_status().shelved_until is None
    assert (
        "unshelve" in run_command_and_crash(harness, Engine.rollback, PUMP)
        and harness.get_status().shelved_until
    )
    assert (
        "shelve" in run_command_and_crash(harness, Engine.rollback, PUMP)
        and not harness.get_status().shelved_until
    )
    with pytest.raises(InputError, match="nothing to roll back"):
        harness.call_engine(Engine.rollback, PUMP)


@pytest.mark.parametrize("seconds", [0, -1, 1e12, float("nan")])
def test_shelve_rejects_an_invalid_duration(seconds):
    with pytest.raises(InputError):
        EngineHarness().feed_rows(5).call_engine(Engine.shelve, PUMP, seconds)


def test_relearn_replaces_the_baseline_and_the_drift_reference():
    harness = EngineHarness(period=300).learn_baseline().feed_rows(30, flow=20)
    run_command_and_crash(harness, Engine.relearn, PUMP)
    assert not harness.get_active_alarms() and harness.get_status().progress == 0
    assert not harness.feed_rows(2000, flow=20).get_active_alarms()
    assert harness.feed_rows(30).get_active_alarms() == {"anomaly": "flow"}


@pytest.mark.parametrize("command", [Engine.mark_normal, Engine.relearn])
def test_rollback_restores_the_baseline_and_its_alarm(command):
    harness = EngineHarness(baseline=NO_REFITS).learn_baseline().feed_rows(300, flow=20)
    run_command_and_crash(harness, command, PUMP)
    assert not harness.feed_rows(500, flow=20).get_active_alarms()
    run_command_and_crash(harness, Engine.rollback, PUMP)
    assert harness.feed_rows(100, flow=20).get_active_alarms() == {"anomaly": "flow"}
    assert harness.get_status().alarms_total == (1, 0, 0, 0)
    assert not harness.feed_rows(100).get_active_alarms()


def test_rollback_undoes_refits_and_commands_latest_first():
    harness, frozen = (
        EngineHarness(baseline={"refit_every": 200}).learn_baseline(),
        EngineHarness(baseline=NO_REFITS).learn_baseline(),
    )
    run_command_and_crash(harness, Engine.shelve, PUMP, 1e6)
    run_command_and_crash(harness.feed_rows(150), Engine.unshelve, PUMP)
    responses = [run_command_and_crash(harness, Engine.rollback, PUMP) for _ in range(3)]
    assert [response.split()[1] for response in responses] == ["unshelve", "the", "shelve"]
    assert harness.feed_rows(100).get_status().severity == pytest.approx(
        frozen.feed_rows(150).feed_rows(100).get_status().severity, rel=1e-3
    )


def test_rename_moves_everything_even_onto_a_name_that_is_learning():
    harness = (
        EngineHarness(signals={"current": {"high": 20}})
        .learn_baseline()
        .feed_rows(30, flow=10)
        .feed_rows(9, "new", current=99)
    )
    run_command_and_crash(harness, Engine.rename, PUMP, "g/new")
    assert harness.engine.list_names() == ["g/new"] and harness.forgotten == [PUMP]
    assert harness.feed_rows(5, "new", flow=10).get_active_alarms("g/new") == {"anomaly": "flow"}
    assert len(harness.get_raised_alarms()) - len(harness.get_cleared_alarms()) == 1


@pytest.mark.parametrize(
    ("command", "arguments", "name"),
    [(Engine.relearn, [], "relearn"), (Engine.shelve, [60], "shelve")],
)
def test_rollback_after_rename_undoes_it_and_then_earlier_commands(command, arguments, name):
    harness = EngineHarness(baseline=NO_REFITS).learn_baseline()
    harness.call_engine(command, PUMP, *arguments)
    run_command_and_crash(harness, Engine.rename, PUMP, "g/new")
    assert "Undid rename" in run_command_and_crash(harness, Engine.rollback, "g/new")
    assert harness.engine.list_names() == [PUMP]
    assert name in run_command_and_crash(harness, Engine.rollback, PUMP)
    assert harness.feed_rows(5).get_status().score is not None


@pytest.mark.parametrize("name", [PUMP, "g/other", "nowhere/pump", "g/", "pump", "g/geared"])
def test_rename_rejects_an_invalid_occupied_or_incompatible_target(name):
    harness = (
        EngineHarness(assets={"geared": {"running": {"signal": "flow", "above": 1}}})
        .learn_baseline()
        .learn_baseline("other")
    )
    with pytest.raises(InputError):
        harness.call_engine(Engine.rename, PUMP, name)
    assert harness.feed_rows(5).get_status().score is not None


@pytest.mark.parametrize("listed_assets", [{}, {"pump": {}}])
def test_forget_clears_alarms_and_resets_the_asset(listed_assets):
    harness = EngineHarness(assets=listed_assets).learn_baseline().feed_rows(30, flow=10)
    harness.call_engine(Engine.forget, PUMP)
    assert (
        harness.forgotten == [PUMP]
        and len(harness.get_cleared_alarms()) == 1
        and not harness.saved_parts
    )
    assert harness.engine.list_names() == [PUMP] * len(listed_assets)
    status = harness.publish_messages(10).get_status()
    assert status.state == "learning" and status.alarms_total == (0, 0, 0, 0)


@pytest.mark.parametrize(
    "command", [Engine.mark_normal, Engine.unshelve, Engine.relearn, Engine.rollback, Engine.forget]
)
def test_the_error_names_an_unknown_asset(command):
    with pytest.raises(InputError, match="no asset g/nobody"):
        EngineHarness().call_engine(command, "g/nobody")


@pytest.mark.parametrize("sent_count", [0, 20])
def test_a_model_imported_from_a_sibling_scores_the_first_reading(sent_count):
    harness = EngineHarness().learn_baseline()
    if sent_count:
        harness.feed_table(dict(reversed(harness.generate_healthy(sent_count).items())), "twin")
    run_command_and_crash(harness, Engine.import_model, "g/twin", harness.engine.export_model(PUMP))
    assert harness.feed_rows(1, "twin").get_status("g/twin").score is not None
    assert not harness.feed_rows(500, "twin").events
    assert harness.feed_rows(30, "twin", flow=8).get_active_alarms("g/twin") == {"anomaly": "flow"}
    while (
        "import" not in run_command_and_crash(harness, Engine.rollback, "g/twin").partition(".")[0]
    ):
        pass
    assert harness.feed_rows(1, "twin").get_status("g/twin").state == "learning"


def test_import_rejects_an_incompatible_or_corrupt_model(monkeypatch):
    harness = EngineHarness(
        assets={"geared": {"mode": {"signal": "gear"}}}, limits={"assets": 3}
    ).learn_baseline()
    harness.feed_table(drop_signals(harness.generate_healthy(5), "flow"), "small")
    data = harness.engine.export_model(PUMP)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
        newer = harness.engine.export_model(PUMP)
    for name, archive, message in [
        ("g/small", data, "does not send: flow"),
        ("g/geared", data, "other settings for mode"),
        ("g/fourth", data, "limits.assets"),
        (PUMP, b"time,flow", "not a model"),
        (PUMP, data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "damaged"),
        (PUMP, data[: len(model_archive.MAGIC) + 50], "cannot be read"),
        (PUMP, newer, "newer release"),
    ]:
        with pytest.raises(InputError, match=message):
            harness.call_engine(Engine.import_model, name, archive)
    with pytest.raises(InputError, match="no model yet"):
        harness.engine.export_model("g/small")
    assert harness.feed_rows(5).get_status().score is not None


def test_a_model_is_learned_from_all_of_a_history():
    harness = EngineHarness()
    tables = (
        generate_healthy(2 * LEARN_ROWS),
        shift_signal(
            shift_signal(generate_healthy(2 * LEARN_ROWS, 1), "flow", 30), "vibration", 20
        ),
    )
    data = learn_model(
        harness.settings,
        PUMP,
        [create_readings(table, harness.generate_times(2 * LEARN_ROWS)) for table in tables],
        harness.wall_time,
    )
    assert is_model_archive(data[:64]) and "1,600 readings" in describe_model(data)
    run_command_and_crash(harness, Engine.import_model, PUMP, data)
    assert not harness.feed_rows(100).feed_rows(100, flow=30, vibration=20).events
    assert harness.feed_rows(30, flow=30, vibration=20, current=8).get_active_alarms() == {
        "anomaly": "current"
    }


@pytest.mark.parametrize(
    ("table", "message"),
    [(generate_healthy(50), "min_readings"), ({"n": np.arange(500.0)}, "n: counter")],
)
def test_an_unusable_history_is_rejected_with_the_reason(table, message):
    block = create_readings(table, EngineHarness().generate_times(len(next(iter(table.values())))))
    with pytest.raises(InputError, match=message):
        learn_model(create_settings(), PUMP, [block], 0)
