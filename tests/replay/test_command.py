import os
import pty
import subprocess
import sys
import termios

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history import tables
from ocsvm_monitor.ingest.capture import Message
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.replay.readings import iter_asset_readings
from tests.replay.histories import (
    FAULT_ROWS,
    ROW_COUNT,
    add_labels,
    iter_messages,
    make_pump_history,
    write_capture,
)

CONFIG = "groups: {pumps: {topic: 'plant/{asset}', time: ts}}"


def assert_fault_detected(scores):
    alarm = scores["alarm"].to_numpy()
    assert not alarm[: FAULT_ROWS.start].any()
    assert alarm[FAULT_ROWS.start + 30 : FAULT_ROWS.stop].all()
    assert not alarm[-1]


def test_a_wide_file_needs_no_config(run_replay):
    result = run_replay(make_pump_history())
    scores = result.scores
    assert ",".join(scores) == "time,asset,state,score,severity,alarm,kinds,top_signal,raised"
    assert list(scores["time"]) == list(make_pump_history()["time"].dt.strftime("%FT%TZ"))
    assert list(scores["state"]) == ["learning"] * 600 + ["watching"] * 900
    assert list(scores["severity"].isna()) == list(scores["state"] == "learning")
    assert_fault_detected(scores)
    assert list(scores.loc[1100, ["asset", "kinds", "top_signal"]]) == [
        "pump",
        "anomaly",
        "current",
    ]
    assert scores[scores["alarm"] == 0][["kinds", "top_signal"]].isna().all(axis=None)
    assert result.output.startswith("Signal")
    assert "1 alarm (1 anomaly)" in result.output
    assert "current is 14." in result.output


def test_batch_size_does_not_affect_alarms(run_replay, monkeypatch):
    single_batch = run_replay(add_labels(make_pump_history()), "--label", "fault")
    monkeypatch.setattr(tables, "CHUNK_CHARACTERS", 5000)
    small_batches = run_replay(add_labels(make_pump_history()), "--label", "fault")
    pd.testing.assert_frame_equal(single_batch.scores, small_batches.scores, atol=1e-3, rtol=1e-3)
    assert single_batch.output.split("Against")[1] == small_batches.output.split("Against")[1]


def test_labels_are_evaluated_and_not_scored(run_replay):
    table = add_labels(make_pump_history(step_sigmas=3))
    table.loc[700:720, "fault"] = 1
    result = run_replay(table, "--label", "fault")
    pd.testing.assert_frame_equal(
        result.scores, run_replay(make_pump_history(step_sigmas=3)).scores
    )
    metrics = {line[:12].strip(): line[12:].split() for line in result.output.splitlines() if line}
    label, scores = table["fault"][600:], result.scores[600:]
    assert float(metrics["F1"][0]) == pytest.approx(f1_score(label, scores["alarm"]), abs=1e-3)
    expected = average_precision_score(label, scores["severity"])
    assert float(metrics["PR-AUC"][0]) == pytest.approx(expected, abs=2e-3)
    assert metrics["Faults found"][:3] == ["1", "of", "2"]
    assert int(metrics["Delay"][0]) == scores["alarm"].idxmax() - FAULT_ROWS.start


def test_multiple_assets_keep_file_order_and_separate_results(run_replay):
    parts = [
        make_pump_history().assign(asset="faulty"),
        make_pump_history(1, step_sigmas=0).assign(asset="healthy").drop(columns="temp"),
    ]
    table = pd.concat(parts).sort_values("time", kind="stable")
    scores = run_replay(table).scores
    assert list(scores["asset"]) == list(table["asset"])
    assert_fault_detected(scores[::2])
    assert not scores[1::2]["alarm"].any()


def test_unscored_asset_is_reported(run_replay):
    table = pd.concat(
        [
            make_pump_history().assign(asset="old"),
            make_pump_history(row_count=50).assign(asset="new"),
        ]
    )
    assert "new was never scored" in run_replay(table).output


def test_backward_clock_step_drops_no_rows(run_replay):
    table = make_pump_history()
    table.loc[800:, "time"] -= pd.Timedelta("1h")
    scores = run_replay(table).scores
    assert list(scores["time"]) == list(table["time"].dt.strftime("%FT%TZ"))
    assert_fault_detected(scores)


def test_change_only_export_raises_no_sensor_alarm(run_replay):
    table = make_pump_history().assign(
        temp=make_pump_history()["temp"].round(),
        setpoint=60.0,
        valve=np.arange(ROW_COUNT) // 70 % 2,
    )
    scores = run_replay(table.mask(table.eq(table.shift()))).scores
    assert len(scores) == ROW_COUNT
    assert set(scores["kinds"].dropna()) == {"anomaly"}
    assert_fault_detected(scores)


def test_trailing_empty_cells_raise_a_sensor_alarm(run_replay):
    table = make_pump_history(step_sigmas=0)
    table.loc[1000:, "temp"] = np.nan
    assert list(run_replay(table).scores.iloc[-1][["kinds", "top_signal"]]) == ["sensor", "temp"]


def test_asynchronous_tags_are_aligned(run_replay):
    long = add_labels(make_pump_history()).melt(["time", "fault"], var_name="tag")
    long["time"] += pd.to_timedelta(long.index // ROW_COUNT * 20, "ms")
    result = run_replay(long, "--label", "fault")
    assert len(result.scores) == ROW_COUNT
    assert_fault_detected(result.scores)
    assert "1 of 1" in result.output


def test_quality_table_lists_signals_excluded_by_the_engine(run_replay):
    output = run_replay(make_pump_history().assign(parts=np.arange(ROW_COUNT) * 3)).output
    assert "left out: counter" in next(line for line in output.splitlines() if "parts" in line)


def test_formulas_and_control_characters_in_names_are_escaped(run_replay):
    table = (
        make_pump_history().rename(columns={"current": "=1+1"}).assign(asset='@SUM(A1),"x"\x1b[2J')
    )
    result = run_replay(table)
    assert list(result.scores.loc[1100, ["asset", "top_signal"]]) == [
        "'" + table["asset"][0],
        "'=1+1",
    ]
    assert r"\x1b[2J" in result.output


def test_command_line_overrides_config(run_replay):
    config = """groups:
      fans: {}
      pumps:
        assets: {P-1: {baseline: {learn: 3d}, signals: {current: {high: 13.5, unit: A}}}}"""
    assert "--group" in run_replay(make_pump_history(), config=config, exit_code=2).output
    result = run_replay(make_pump_history(), "--group", "pumps", config=config)
    assert list(result.scores.loc[1100, ["asset", "kinds"]]) == ["P-1", "anomaly+limit"]
    assert "limit 13.5 A" in result.output


def test_frozen_never_refits(run_replay):
    config = "groups: {pumps: {baseline: {refit_every: %s}}}"
    frozen = run_replay(make_pump_history(), "--frozen", config=config % 200).scores
    assert frozen.equals(run_replay(make_pump_history(), config=config % "never").scores)
    assert not frozen.equals(run_replay(make_pump_history(), config=config % 200).scores)


def test_too_short_file_fails_and_preserves_existing_output(run_replay, tmp_path):
    (tmp_path / "scores.csv").write_text("earlier")
    output = run_replay(make_pump_history(), learn=None, exit_code=2).output
    assert "ends before anything is scored" in output
    assert "--learn 500" in output
    assert (tmp_path / "scores.csv").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pump.csv", "scores.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--timezone", "Mars/Olympus"], "not a zone"),
        (["--group", "pumps"], "add --config"),
        (["--interval", "5"], "has no unit"),
        (["--report", "pump.csv"], "different files"),
        (["--report", "nowhere/report.html"], "cannot write"),
    ],
)
def test_bad_usage(run_replay, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in run_replay(make_pump_history(), *arguments, exit_code=2).output


def test_live_capture_and_table_input_give_the_same_alarms(run_replay, tmp_path):
    baseline = {"learn": 600, "refit_every": "never"}
    group = {"topic": "plant/{asset}", "time": "ts", "baseline": baseline}
    settings = Settings.model_validate({"groups": {"pumps": group}})
    decoder, engine, live_alarms = Decoder(settings), Engine(settings, inline_fits=True), []
    for message in iter_messages(make_pump_history()):
        decoder.feed_message(*message)
        engine.feed_samples(
            decoder.flush_batch().samples, Timestamp(message.arrival, message.arrival)
        )
        live_alarms += [
            int(kinds != 0) for scores in engine.take_output().scores for kinds in scores.kinds
        ]
    capture = write_capture(tmp_path / "capture.jsonl", iter_messages(make_pump_history()))
    assert any(live_alarms)
    assert list(run_replay(capture, "--frozen", config=CONFIG).scores["alarm"]) == live_alarms
    assert list(run_replay(capture, "--frozen").scores["alarm"]) == live_alarms
    assert list(run_replay(make_pump_history(), "--frozen").scores["alarm"]) == live_alarms


def test_capture_reports_drops_and_supports_labels(run_replay, tmp_path):
    captured = [
        Message("plant/pump", b"{oops", 1.7e9),
        *iter_messages(add_labels(make_pump_history())),
    ]
    capture = write_capture(tmp_path / "capture.jsonl", captured)
    output = run_replay(capture, "--label", "fault", "--ignore", "temp", config=CONFIG).output
    assert "1 x malformed" in output
    assert "1 of 1" in output
    assert [line.split()[0] for line in output.split("\n\n")[0].splitlines()[1:]] == [
        "current",
        "pressure",
    ]


def test_history_readings_are_filtered_by_asset(tmp_path):
    settings, path = Settings.model_validate({"groups": {"g": {}}}), tmp_path / "a.csv"
    pd.concat(
        [make_pump_history().assign(asset="A"), make_pump_history(1).assign(asset="B")]
    ).to_csv(path, index=False)
    values = np.vstack([table.values for table in iter_asset_readings(path, settings, "g/B")])
    np.testing.assert_array_equal(values, make_pump_history(1).drop(columns="time"))
    with pytest.raises(InputError, match="no readings of 'C', only A, B"):
        list(iter_asset_readings(path, settings, "g/C"))
    make_pump_history().to_csv(path, index=False)
    assert [table.assets for table in iter_asset_readings(path, settings, "g/C")] == [("C",)]


def test_progress_bar_is_shown_on_a_terminal(tmp_path):
    make_pump_history().to_csv(path := tmp_path / "pump.csv", index=False)
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    command = [sys.executable, "-m", "ocsvm_monitor", "replay", path, "--learn", "600"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=slave_fd, check=True)
    output = b""
    os.write(slave_fd, b"end")
    while not output.endswith(b"end"):
        output += os.read(master_fd, 4096)
    os.close(master_fd), os.close(slave_fd)
    assert b"Reading" in output
    assert b"Replaying" in output
