"""Each case has a group's settings, input messages, and the expected good samples and drops."""

import json
from datetime import datetime
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from ocsvm_monitor.cli.decode import decode
from ocsvm_monitor.ingest.capture import Message, format_message
from ocsvm_monitor.ingest.drops import REASONS

START_TIME = 1772352000.0  # 2026-03-01T08:00:00Z; messages arrive a second apart
CASE_FILES = sorted((Path(__file__).parent / "cases").glob("*.yaml"))
CASES = [case for path in CASE_FILES for case in yaml.safe_load(path.read_text(encoding="utf-8"))]
EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "config"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, tmp_path):
    config, capture = tmp_path / "config.yaml", tmp_path / "capture.jsonl"
    if "example" in case:
        config = EXAMPLE_DIRECTORY / case["example"]
    else:
        config.write_text(yaml.safe_dump({"groups": {"g": case["group"]}}))
    messages = [
        Message(topic, payload.encode(), START_TIME + index, bool(retained))
        for index, (topic, payload, *retained) in enumerate(case["messages"])
    ]
    capture.write_text(
        "".join(f"{format_message(message)}\n" for message in messages), encoding="utf-8"
    )

    result = CliRunner().invoke(decode, ["--config", str(config), str(capture)])

    assert result.exit_code == 0, result.exception
    good_lines = [line for line in map(json.loads, result.stdout.splitlines()) if line["good"]]
    for asset, signal, value, *time in case["samples"]:
        matches = [
            line
            for line in good_lines
            if (line["asset"], line["signal"]) == (asset, signal)
            and line["value"] == pytest.approx(value)
            and all(datetime.fromisoformat(line["time"]) == datetime.fromisoformat(t) for t in time)
        ]
        assert matches, (
            f"{asset}, {signal}, {value}, {time} is not among {good_lines}\n{result.stderr}"
        )
        good_lines.remove(matches[0])
    assert good_lines == []
    assert "unexpected" not in result.stderr
    if "drops" in case:
        reasons = {line.split()[0].rstrip(":") for line in result.stderr.splitlines()}
        assert reasons & set(REASONS) == set(case["drops"]), result.stderr
