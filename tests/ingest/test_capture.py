import json
import subprocess

import pytest
from click.testing import CliRunner

from bench.servers import find_program
from ocsvm_monitor.cli.main import program as cli
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.capture import Message, format_message, read_capture
from tests.ingest.decoding import NOW


def read_capture_text(tmp_path, text):
    path = tmp_path / "capture.jsonl"
    path.write_bytes(text.encode())
    return list(read_capture(path))


@pytest.mark.parametrize("payload", [b"", b"\xff\x00", 'é\u2028\n"'.encode()])
def test_message_round_trip(tmp_path, payload):
    message = Message("a/ü", payload, NOW + 0.25, True)
    assert read_capture_text(tmp_path, format_message(message)) == [message]


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-03-01T09:00:00.000000Z+0100",
        "2026-03-01T03:00:00.000000-0500",
        "2026-03-01T08:00:00Z",
        1772352000,
        1772352000000,
    ],
)
def test_timestamp_formats_of_mosquitto_versions(tmp_path, timestamp):
    line = json.dumps({"tst": timestamp, "topic": "a", "qos": 0, "payload": {"x": 1}})
    assert read_capture_text(tmp_path, f"\ufeff{line}\r\n\r\n") == [Message("a", b'{"x":1}', NOW)]


def test_error_reports_the_invalid_line_number(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*`tst`"):
        read_capture_text(tmp_path, '\n{"topic": "a"}')


def test_decode_reads_what_mosquitto_sub_prints(broker, tmp_path):
    broker_options = ["-h", "127.0.0.1", "-p", str(broker.port), "-t", "m/Kühler"]
    payload = '{"x": 1.5, "y": null, "ts": 1772352000}'
    subprocess.run(
        [find_program("mosquitto_pub"), *broker_options, "-r", "-q", "1", "-m", payload], check=True
    )
    subscribe_command = [find_program("mosquitto_sub"), *broker_options, "-F", "%j", "-C", "1"]
    output = subprocess.run(subscribe_command, check=True, capture_output=True, timeout=60).stdout
    capture, config = tmp_path / "capture.jsonl", tmp_path / "config.yaml"
    capture.write_bytes(output + b"cut off")
    config.write_text("groups: {g: {topic: 'm/{asset}', time: ts, signals: {y: {unit: A}}}}")

    result = CliRunner().invoke(cli, ["decode", "--config", str(config), str(capture)])

    lines = [json.loads(line) for line in result.stdout.splitlines()]
    common = {"group": "g", "asset": "Kühler", "time": "2026-03-01T08:00:00Z", "retained": True}
    assert lines == [
        common | {"signal": "x", "value": 1.5, "good": True},
        common | {"signal": "y", "value": None, "good": False},
    ]
    assert result.exit_code == 2
    assert "line 2" in result.stderr
