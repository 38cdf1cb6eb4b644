"""`running` and `mode`."""

import numpy as np
import pytest

from tests.engine.harness import DAY_SECONDS, LEARN_ROWS, EngineHarness, shift_signal

RUNNING = {"signal": "flow", "above": 10, "settle": "2m"}
MODE = {"signal": "recipe"}
RECIPE_OFFSETS = {"A": 0, "B": 40}


def feed_stopped(harness, count) -> EngineHarness:
    return harness.feed_rows(count, flow=-64, current=-120, vibration=-40)


def feed_recipe(harness, recipe, count, vibration=0) -> EngineHarness:
    table = shift_signal(harness.generate_healthy(count), "current", RECIPE_OFFSETS.get(recipe, 0))
    return harness.feed_table(
        shift_signal(table, "vibration", vibration) | {"recipe": [recipe] * count}
    )


def test_a_stop_is_neither_learned_nor_scored():
    harness = feed_stopped(EngineHarness(running=RUNNING).feed_rows(200), 1000)
    assert (harness.get_status().state, harness.get_status().progress) == ("stopped", 0.5)
    feed_stopped(harness.feed_rows(300), 100)
    assert (harness.get_status().state, harness.get_status().score) == ("stopped", None)
    assert not harness.events


def test_the_settling_time_is_not_scored():
    harness = feed_stopped(EngineHarness(running=RUNNING).learn_baseline(), 50).feed_rows(
        10, current=100
    )
    assert harness.get_status().state == "stopped"
    assert harness.feed_rows(50).get_states()[-60:].index("watching") == pytest.approx(12, abs=1)
    assert not harness.events


def test_running_can_match_a_string():
    harness = EngineHarness(running={"signal": "state", "equals": "RUN"})
    harness.feed_table(harness.generate_healthy(600) | {"state": ["RUN"] * 500 + ["OFF"] * 100})
    assert harness.get_states()[LEARN_ROWS:] == ["watching"] * 100 + ["stopped"] * 100
    assert not harness.events


def test_stopping_never_clears_an_alarm():
    harness = (
        EngineHarness(running=RUNNING, signals={"vibration": {"high": 2.3}})
        .learn_baseline()
        .feed_rows(30, vibration=12)
    )
    assert feed_stopped(harness, 500).get_active_alarms() == {
        "anomaly": "vibration",
        "limit": "vibration",
    }
    assert len(harness.feed_rows(100, vibration=12).events) == 2
    assert not feed_stopped(harness, 50).feed_rows(150).get_active_alarms()


def test_a_missing_running_signal_is_a_sensor_alarm_even_when_stopped():
    harness = feed_stopped(EngineHarness(running=RUNNING).learn_baseline(), 20)
    assert harness.feed_table(
        harness.generate_healthy(50) | {"flow": np.full(50, np.nan)}
    ).get_active_alarms() == {"sensor": "flow"}


@pytest.mark.parametrize(
    "group", [{"running": RUNNING | {"signal": "typo"}}, {"mode": {"signal": "typo"}}]
)
def test_a_running_or_mode_signal_that_is_never_received_is_reported(group):
    assert "typo" in EngineHarness(**group).learn_baseline().get_status().reason


def test_with_idle_after_silence_is_a_stop():
    harness = EngineHarness(running={"idle_after": "5m", "settle": "1m"}).learn_baseline()
    assert harness.advance_time(200).get_status().state == "watching"
    assert harness.advance_time(3 * DAY_SECONDS).get_status().state == "stopped"
    assert harness.feed_rows(4, current=100).feed_rows(50).get_status().state == "watching"
    assert not harness.events and not harness.get_warnings()


def test_a_new_mode_learns_while_the_others_keep_watching():
    harness = feed_recipe(
        feed_recipe(EngineHarness(mode=MODE | {"learn": 200}), "A", 300), "B", 100
    )
    assert (
        harness.get_status().state,
        harness.get_status().mode,
        harness.get_status().progress,
    ) == ("learning", "B", 0.5)
    assert feed_recipe(harness, "A", 50).get_status().state == "watching"
    feed_recipe(feed_recipe(harness, "B", 200), "A", 50)
    assert harness.get_states()[450:] == ["learning"] * 100 + ["watching"] * 150
    assert not harness.events
    harness.feed_table(
        shift_signal(harness.generate_healthy(30), "current", RECIPE_OFFSETS["B"])
        | {"recipe": ["A"] * 30}
    )
    assert harness.get_active_alarms() == {"anomaly": "current"}


def test_another_mode_never_clears_an_alarm_even_after_a_restart():
    harness = feed_recipe(
        feed_recipe(feed_recipe(EngineHarness(mode=MODE), "A", 500), "B", 500),
        "A",
        40,
        vibration=10,
    )
    assert feed_recipe(harness.crash(), "B", 200).get_active_alarms() == {"anomaly": "vibration"}
    assert not feed_recipe(harness, "A", 100).get_active_alarms()


def test_a_mode_change_may_have_a_settling_time():
    harness = feed_recipe(
        feed_recipe(EngineHarness(mode=MODE | {"settle": "3m"}), "A", 500), "B", 500
    )
    feed_recipe(feed_recipe(harness, "A", 15, vibration=50), "A", 50)
    assert harness.get_states()[-65:].index("watching") == pytest.approx(18, abs=1)
    assert not harness.events


def test_modes_beyond_the_limit_fail_without_affecting_the_others():
    harness = feed_recipe(EngineHarness(mode=MODE, limits={"modes_per_asset": 2}), "A", 500)
    for recipe in "BCD":
        feed_recipe(harness, recipe, 500)
    assert (
        harness.get_status().state == "failed" and "modes_per_asset" in harness.get_status().reason
    )
    assert harness.drops["g", "too_many_modes"] == 2
    assert feed_recipe(harness.restart(), "A", 5).get_status().state == "watching"


def test_a_change_of_method_applies_to_every_mode():
    group = {"mode": MODE, "baseline": {"refit_every": "never"}}
    harness = feed_recipe(feed_recipe(EngineHarness(**group), "A", 500), "B", 500)
    feed_recipe(harness.configure(detector={"method": "plain"}, **group), "A", 50)
    assert set(harness.get_score_column("severity")[-40:]) <= {0, 2}
