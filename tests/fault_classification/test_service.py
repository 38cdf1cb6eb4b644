"""Fault classification, from the engine's readings to the fault name on an alarm."""

import numpy as np
import pytest

from bench import naming as bench
from ocsvm_monitor.fault_classification import commands
from ocsvm_monitor.fault_classification.episode_recorder import MAX_CLEARED_EPISODES
from ocsvm_monitor.fault_classification.episodes import MAX_WINDOWS
from ocsvm_monitor.fault_classification.job import TrainingResult
from ocsvm_monitor.fault_classification.service import (
    MAX_PREDICTIONS_PER_ITERATION,
    RETRY_SECONDS,
    FaultClassificationService,
)
from tests.fault_classification.harness import ClassificationHarness


@pytest.fixture
def harness():
    harness = ClassificationHarness("a", "b")
    assert harness.simulate_fault("a", "cavitation", flow=-15).fault is None
    harness.simulate_fault("a", "bearing", vibration=15)
    return harness


@pytest.mark.parametrize("magnitude", [10, 40])
def test_fault_is_classified_on_sibling_at_any_magnitude(harness, magnitude):
    alarm = harness.simulate_fault("b", vibration=magnitude)
    assert (alarm.fault, alarm.fault_probability, alarm.fault_source) == ("bearing", None, "model")
    assert harness.simulate_fault("b", flow=-magnitude).fault == "cavitation"
    assert [alarm.fault for alarm in harness.get_detail("b").history] == ["bearing", "cavitation"]


@pytest.mark.parametrize(
    "fault",
    [{"current": 15}, {"flow": 15}, {"vibration": 15, "current": 15}, {"noise": [1, 1, 1, 12]}],
)
def test_fault_dissimilar_to_labels_is_unknown(harness, fault):
    harness.feed("b", 100, **fault)
    assert [alarm.fault for alarm in harness.get_detail("b").status.alarms] == ["unknown"]


def test_single_label_is_sufficient():
    harness = ClassificationHarness("a")
    harness.simulate_fault("a", "bearing", vibration=15)
    assert harness.simulate_fault("a", vibration=20).fault == "bearing"
    assert harness.simulate_fault("a", flow=20).fault == "unknown"


def test_probability_requires_two_episodes_and_increases_with_more(harness):
    probabilities = []
    for magnitude in (12, 20, 16, 14):
        probabilities.append(
            harness.simulate_fault("b", "bearing", vibration=magnitude).fault_probability
        )
    assert probabilities[0] is None
    assert 0.5 < probabilities[1] < probabilities[3] < 0.9
    assert harness.simulate_fault("b", flow=-15).fault_probability is None


def test_conflicting_labels_give_low_probability():
    harness = ClassificationHarness("a")
    for name in ("imbalance", "looseness") * 3:
        harness.simulate_fault("a", name, vibration=15)
    assert harness.simulate_fault("a", vibration=15).fault_probability < 0.7


def test_episode_is_independent_of_batch_size():
    tables = []
    for batch_size in (1, 7, 1000):
        harness = ClassificationHarness("a")
        harness.feed("a", 500, batch_size, flow=15)
        tables.append(harness.service.episode_log.episodes["g/a"][0].windows)
    np.testing.assert_allclose(tables[0], tables[1], atol=0.02)
    np.testing.assert_allclose(tables[0], tables[2], atol=0.02)


def test_escalation_keeps_episode_and_label():
    harness = ClassificationHarness("a")
    harness.feed("a", 100, vibration=15)
    harness.run_command("name-fault", "a", "bearing")
    harness.feed("a", 100, vibration=15, current=30)
    (alarm,) = harness.get_detail("a").status.alarms
    assert (alarm.escalations, alarm.fault, alarm.fault_source) == (1, "bearing", "operator")
    (episode,) = harness.service.episode_log.episodes["g/a"]
    assert episode.window_count == pytest.approx(20, abs=1)
    assert {cause.signal for cause in episode.alarm.causes} == {"vibration", "current"}


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_cause_added_without_event_is_recorded_in_episode(batch_size):
    harness = ClassificationHarness("a")
    harness.feed("a", 10, batch_size, vibration=15)
    harness.feed("a", 50, batch_size, vibration=15, current=15)
    (episode,) = harness.service.episode_log.episodes["g/a"]
    assert episode.alarm.escalations == 0
    assert {cause.signal for cause in episode.alarm.causes} == {"vibration", "current"}


def test_episodes_are_bounded_and_healthy_assets_have_none():
    harness = ClassificationHarness("a", "healthy")
    for _ in range(MAX_CLEARED_EPISODES + 3):
        harness.simulate_fault("a", flow=15)
    harness.feed("a", 20_000, flow=15)
    harness.feed("healthy", 300)
    (episodes,) = harness.service.episode_log.episodes.values()
    assert len(episodes) == MAX_CLEARED_EPISODES + 1
    assert MAX_WINDOWS / 2 <= len(episodes[-1].windows) <= MAX_WINDOWS
    assert episodes[-1].window_count == pytest.approx(2000, rel=0.1)


def test_alarm_flood_is_classified_over_several_iterations(harness):
    harness.feed("b", 50, vibration=15)
    (episode,) = harness.service.episode_log.episodes["g/b"]
    episode.announced_fault = None
    saved, service = harness.service.dump("g/b", "episodes"), harness.service
    for index in range(MAX_PREDICTIONS_PER_ITERATION + 5):
        service.load(f"g/{index}", "episodes", saved)
        service.episode_log.resume(f"g/{index}", [episode.alarm])
    service.handle_label_change("g")
    assert [len(service.classify_pending()) for _ in range(3)] == [
        MAX_PREDICTIONS_PER_ITERATION,
        6,
        0,
    ]


def test_restored_service_predicts_without_retraining(harness):
    previous_service, harness.service = harness.service, FaultClassificationService()
    for part in ("labels", "classifier"):
        harness.service.load("g/", part, previous_service.dump("g/", part))
    assert harness.service.take_training_request(0) is None
    assert harness.simulate_fault("b", vibration=15).fault == "bearing"


def test_failed_training_keeps_labels_and_is_retried(harness):
    service = harness.service
    commands.add_label(service, "g/a", "imbalance", 1)
    service.apply_training_result(
        service.take_training_request(0), TrainingResult(None, "no memory"), 0
    )
    assert service.groups["g"].trained.classifier is None  # it would still predict "bearing"
    assert "no memory" in commands.format_alarm_list(service, "g/a")
    assert service.take_training_request(RETRY_SECONDS - 1) is None
    assert len(service.take_training_request(RETRY_SECONDS).examples) == 2


def test_simulated_pump_faults_are_classified_on_siblings():
    counts = bench.compute_accuracy(bench.evaluate_simulated_machine("pump"))
    assert counts["cases"] >= 25
    assert counts["right"] >= 0.75 * counts["cases"]
    assert counts["unknown when left out"] >= 0.75 * counts["cases"]
