"""Adding, correcting and removing labels, and rollback interleaved with other commands."""

import pytest

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.fault_classification.labels import MAX_LABELS_PER_FAULT
from tests.fault_classification.harness import ClassificationHarness


@pytest.fixture
def harness():
    harness = ClassificationHarness("a", "b")
    harness.simulate_fault("a", flow=-15)
    harness.feed("a", 100, vibration=15)
    return harness


def test_active_alarm_is_labelled_unless_another_is_selected(harness):
    harness.run_command("name-fault", "a", "bearing")
    harness.run_command("name-fault", "a", "cavitation", alarm=2)
    detail = harness.get_detail("a")
    assert [
        (alarm.fault, alarm.fault_source) for alarm in (*detail.status.alarms, *detail.history)
    ] == [
        ("bearing", "operator"),
        ("cavitation", "operator"),
    ]
    first, second, *_ = harness.run_command("name-fault", "a", action="list").splitlines()
    assert first.startswith("1.") and "standing (named bearing): vibration" in first
    assert second.startswith("2.") and "(named cavitation): flow" in second


def test_label_is_corrected_removed_and_rolled_back(harness):
    harness.run_command("name-fault", "a", "baering")
    assert "It was baering" in harness.run_command("name-fault", "a", "bearing")
    assert harness.simulate_fault("b", vibration=15).fault == "bearing"
    harness.run_command("name-fault", "a", action="remove")
    assert harness.simulate_fault("b", vibration=15).fault is None
    for expected_labels in (["bearing"], ["baering"], []):
        assert "name-fault" in harness.run_command("rollback", "a")
        assert harness.get_label_names() == expected_labels
    with pytest.raises(InputError, match="nothing to roll back"):
        harness.run_command("rollback", "a")


def test_rollback_undoes_all_commands_in_reverse_order(harness):
    harness.run_command("shelve", "a", "1h")
    harness.run_command("name-fault", "a", "bearing")
    harness.run_command("export-model", "a")
    harness.run_command("relearn", "a")
    harness.run_command("name-fault", "a", "cavitation", alarm=2)
    harness.run_command("unshelve", "a")
    harness.run_command("rename", "a", "g/c")
    harness.run_command("name-fault", "c", "imbalance")
    undone = [harness.run_command("rollback", asset).split()[1].strip(":") for asset in "ccaaaaa"]
    expected = "name-fault rename unshelve name-fault relearn name-fault shelve"
    assert undone == expected.split()
    assert len(harness.service.episode_log.episodes["g/a"]) == 2
    assert harness.get_label_names() == []


def test_labels_persist_after_asset_is_renamed_or_forgotten(harness):
    harness.run_command("name-fault", "a", "bearing")
    harness.run_command("rename", "a", "g/c")
    assert harness.get_detail("c").status.alarms[0].fault_source == "operator"
    assert len(harness.service.episode_log.episodes["g/c"]) == 2
    harness.run_command("forget", "c")
    assert not harness.service.episode_log.episodes
    assert harness.simulate_fault("b", vibration=15).fault == "bearing"
    harness.run_command("name-fault", "c", action="remove")
    assert harness.get_label_names() == []


def test_fault_names_ignore_case_and_whitespace(harness):
    harness.run_command("name-fault", "a", "Worn bearing")
    harness.run_command("name-fault", "a", " worn  BEARING", alarm=2)
    assert harness.get_label_names() == ["Worn bearing"] * 2


def test_oldest_label_is_evicted_and_rollback_restores_it(harness):
    harness.run_command("name-fault", "a", "bearing")
    for _ in range(MAX_LABELS_PER_FAULT):
        harness.simulate_fault("b", vibration=15)
        response = harness.run_command("name-fault", "b", "bearing")
    assert "on g/a has made room" in response
    assert len(harness.get_label_names()) == MAX_LABELS_PER_FAULT
    harness.run_command("rollback", "b")
    assert harness.get_detail("a").status.alarms[0].fault_source == "operator"


def test_alarm_shorter_than_one_window_can_be_labelled(harness):
    harness.feed("b", 6, current=40)
    harness.run_command("name-fault", "b", "short circuit")
    harness.run_command("name-fault", "a", "bearing")
    harness.feed("b", 100)
    assert harness.simulate_fault("b", current=40).fault == "short circuit"


@pytest.mark.parametrize(
    ("asset", "name", "options", "expected_error"),
    [
        ("absent", "x", {}, "no asset g/absent"),
        ("b", "x", {}, "no alarm"),
        ("a", "x", {"alarm": 3}, "from 1 to 2"),
        ("a", " ", {}, "1 to 80"),
        ("a", "x" * 81, {}, "1 to 80"),
        ("a", "\x1b[2J", {}, "printable"),
        ("a", "Unknown", {}, "--remove"),
        ("a", "", {"action": "remove"}, "no label"),
    ],
)
def test_invalid_command_reports_cause_and_changes_nothing(
    harness, asset, name, options, expected_error
):
    with pytest.raises(InputError, match=expected_error):
        harness.run_command("name-fault", asset, name, **options)
    assert not harness.service.groups
