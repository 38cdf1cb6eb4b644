"""Replays files in the shapes that historians and loggers export. Their values are made up."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from ocsvm_monitor.cli.replay import replay
from tests.history.files import read_history

DIRECTORY = Path(__file__).parent / "exports"
FULL = [340] * 3
# File name: (values per signal, the signal that the alarm names, the start of the alarm's time).
EXPECTED = {
    "grafana-scaled-units.csv": ([340, 340], "Power is 1510", "2026-03-16 13:0"),
    "hobo-zone-in-header.csv": ([340, 340], "Curr", "2026-03-16 18:0"),
    "home-assistant-history.csv": ([337, 320, 318], "sensor.pump_vibration", "2026-03-16 13:0"),
    "ignition-int-tags.csv": (FULL, "13 is", "2026-03-16 13:0"),
    "influx-entity-id.csv": (FULL, "pump_vibration", "2026-03-16 13:0"),
    "labview-lvm-no-x.lvm": (FULL, "Vibration", "2000-01-01 00:05:0"),
    "labview-lvm-with-x.lvm": (FULL, "Vibration", "2000-01-01 00:05:0"),
    "logger-header-rows.csv": (FULL, "Vibration", "2026-03-16 13:0"),
    "quality-word-unknown.csv": (FULL, "vibration", "2026-03-16 13:0"),
    "time-value-pairs.csv": ([680, 340], "Vibration", "2026-03-16 18:0"),
    "utf16-with-bom.csv": (FULL, "Vibration", "2026-03-16 13:0"),
    "wincc-panel-log.csv": (FULL, "Vibration", "2026-03-16 13:0"),
    "wonderware-quality-zero.csv": (FULL, "Vibration", "2026-03-16 13:0"),
    "wonderware-quality-zero-with-bad-rows.csv": ([337] * 3, "vibration", "2026-03-16 13:0"),
    "zone-abbreviation.csv": (FULL, "field3", "2026-03-16 12:0"),
}


def get_used_counts(path, **options):
    signals = read_history(path, **options).signals.values()
    return [signal.used_count for signal in signals if signal.exclusion_reason is None]


@pytest.mark.parametrize("name", EXPECTED)
def test_export_raises_one_alarm(name):
    _, cause, time = EXPECTED[name]
    options = ["--good-quality", "Gut"] if "unknown" in name else []
    output = CliRunner().invoke(replay, [str(DIRECTORY / name), "--learn", "250", *options]).output
    assert "readings of 1 asset" in output
    assert "1 alarm (1 anomaly)" in output
    assert any(line.startswith(time) and cause in line for line in output.splitlines())


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("is_respelled", [False, True])
def test_export_has_all_its_values(path, name, is_respelled):
    text = (DIRECTORY / name).read_text("utf-16" if "utf16" in name else "utf-8")
    if is_respelled:
        text = text.replace(";" if ";" in text else "\t" if "\t" in text else ",", "|")
        text = text.replace("2026-03-16", "16/03/2026").replace("16.03.2026", "2026/03/16")
        text = text if "grafana" in name else text.upper()
    path.write_text(text, "utf-8")
    good_quality = ("gut",) if "unknown" in name else ()
    assert get_used_counts(path, good_quality=good_quality) == EXPECTED[name][0]
