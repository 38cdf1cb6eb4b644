"""Replay messages about configured signal names, time gaps and alarm causes."""

import pandas as pd
import pytest

from tests.replay.histories import iter_messages, make_pump_history, write_capture


def format_config(keys):
    return f"groups: {{pumps: {{topic: 'plant/{{asset}}', time: ts, {keys}}}}}"


@pytest.mark.parametrize("is_capture", [False, True])
@pytest.mark.parametrize(
    ("keys", "exit_code"),
    [
        ("running: {signal: presure, above: 1}", 2),
        ("mode: {signal: presure}", 2),
        ("signals: {presure: {high: 100}}", 2),
        ("signals: {presure: {role: context}}", 0),
    ],
)
def test_configured_signal_missing_from_file(run_replay, tmp_path, is_capture, keys, exit_code):
    data = (
        write_capture(tmp_path / "c.jsonl", iter_messages(make_pump_history()))
        if is_capture
        else make_pump_history()
    )
    output = run_replay(data, config=format_config(keys), exit_code=exit_code).output
    assert "presure (did you mean pressure?)" in output


def test_limit_on_an_ignored_signal_is_not_an_error(run_replay):
    keys = "signals: {pressure: {high: 100}}"
    assert "pressure, which is left out" in (
        run_replay(make_pump_history(), "--ignore", "pressure", config=format_config(keys)).output
    )


def test_context_and_mode_roles_and_per_mode_learning_are_reported(run_replay):
    keys = format_config("mode: {signal: recipe}, signals: {temp: {role: context}}")
    output = run_replay(make_pump_history().assign(recipe="a"), config=keys).output
    assert "used as context" in output and "used as mode" in output and "left out" not in output
    table = make_pump_history().assign(recipe=sorted("abc" * 500))
    assert "Each mode learns on its own" in run_replay(table, config=keys, exit_code=2).output


def test_long_gap_and_short_baseline_are_reported(run_replay):
    table = make_pump_history()
    output_without_gap = run_replay(table).output
    assert "hole" not in output_without_gap and "--learn" not in output_without_gap
    table.loc[1300:, "time"] += pd.Timedelta(days=4)
    output = run_replay(table).output
    assert "pump has no readings for 4 d from 2026-03-01 00:21:39" in output
    assert "The first baseline covers only 10 min" in output


@pytest.mark.parametrize("row_count", [1190, 1500])
def test_second_fault_is_added_to_the_active_alarm_and_escalates_it(run_replay, row_count):
    table = make_pump_history()
    table.loc[1100:1199, "pressure"] += 1.5
    result = run_replay(table[:row_count])
    row, escalation = (line for line in result.output.splitlines() if "anomaly  " in line)
    assert "current is 14." in row and "pressure is 5." in row
    assert "escalated" in escalation and "pressure is 5." in escalation
    assert "1 alarm (1 anomaly) and 1 escalation;" in result.output

    raised = result.scores["raised"].dropna()
    assert list(raised) == ["anomaly", "anomaly"]
    assert raised.index[0] == result.scores["alarm"].idxmax()
    assert 1100 <= raised.index[1] < 1130
    assert escalation.startswith(str(table["time"][raised.index[1]]))


def test_output_cannot_overwrite_the_config(run_replay, tmp_path):
    path = tmp_path / "config.yaml"
    assert (
        "overwrite"
        in run_replay(
            make_pump_history(), "--report", path, config=format_config(""), exit_code=2
        ).output
    )


def test_trigger_missing_from_long_file(run_replay):
    table = make_pump_history().melt("time", var_name="tag")
    output = run_replay(
        table, config=format_config("reading: {trigger: presure}"), exit_code=2
    ).output
    assert "presure (did you mean pressure?)" in output
