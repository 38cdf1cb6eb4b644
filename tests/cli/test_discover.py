"""`discover` against mosquitto."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import paho.mqtt.publish
import pytest
import yaml

from bench.servers import (
    DEFAULT_TIMEOUT_SECONDS,
    find_program,
    reserve_port,
    run_monitor,
    run_mosquitto,
    wait_until,
    write_config,
)
from ocsvm_monitor.ingest.capture import read_capture
from tests.discovery.sources import SOURCES
from tests.discovery.test_proposal import encode_payload

COMMAND = [sys.executable, "-m", "ocsvm_monitor"]


def run_command(*arguments):
    return subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, timeout=DEFAULT_TIMEOUT_SECONDS
    )


@contextmanager
def start_command(*arguments):
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def generate_traffic(seconds):
    senders = [source.generate_messages for source in SOURCES.values()]
    return [
        (topic, encode_payload(body))
        for n in seconds
        for send in senders
        for topic, body in send(n)
    ]


def test_the_daemon_scores_what_was_discovered(tmp_path):
    capture = tmp_path / "capture.jsonl"
    with run_mosquitto(tmp_path, "log_type all\nmax_queued_messages 0") as broker:
        with start_command(
            "discover", "--url", broker.url, "--seconds", "600", "--save", capture
        ) as process:
            wait_until(lambda: "Sending SUBACK" in broker.read_log())
            sent = generate_traffic(range(5))
            broker.publish(sent)
            wait_until(lambda: capture.exists() and capture.read_bytes().count(b"\n") == len(sent))
            process.send_signal(signal.SIGINT)
            text = process.communicate(timeout=DEFAULT_TIMEOUT_SECONDS)[0]
        assert process.returncode == 0
        assert "PUBLISH from ocsvm-discover" not in broker.read_log()
        assert [(m.topic, m.payload) for m in read_capture(capture)] == sent

        (tmp_path / "discovered.yaml").write_text(text)
        assert run_command("check", "--config", tmp_path / "discovered.yaml").returncode == 0
        groups = yaml.safe_load(text)["groups"]
        for group in groups.values():
            group["baseline"] = {"learn": 100, "min_readings": 100}
        # The IO-Link source is constant, so no model can be trained on it.
        assets = {name for key, s in SOURCES.items() if key != "IO-Link" for name in s.signals}
        with run_monitor(write_config(tmp_path, broker.url, groups)) as daemon:
            daemon.wait_until(daemon.is_ready)
            broker.publish(generate_traffic(range(130)))

            def get_unscored_assets():
                scored = [
                    s for s in daemon.scrape_metrics() if s.name == "ocsvm_readings_scored_total"
                ]
                return assets - {s.labels["asset"] for s in scored if s.value}

            wait_until(lambda: not get_unscored_assets(), description=get_unscored_assets)


def test_credentials_are_read_from_config_and_not_printed(tmp_path):
    passwords = tmp_path / "passwords"
    passwords.write_text("eng:s3cret\n")
    subprocess.run([find_program("mosquitto_passwd"), "-U", passwords], check=True)
    (tmp_path / "pw").write_text("s3cret\n")
    with run_mosquitto(tmp_path, f"allow_anonymous false\npassword_file {passwords}") as broker:
        retained_messages = [
            ("plant/p1", '{"bar": 2}', 1, True),
            ("other/p2", '{"bar": 2}', 1, True),
        ]
        login = {"username": "eng", "password": "s3cret"}
        paho.mqtt.publish.multiple(retained_messages, "127.0.0.1", broker.port, auth=login)
        mqtt = {"url": broker.url, "username": "eng", "password_file": str(tmp_path / "pw")}
        config = tmp_path / "login.yaml"
        private = {"url": f"{broker.url}?key=s3cret", "client_id": "hall-2"}
        config.write_text(yaml.safe_dump({"mqtt": mqtt | private}))
        result = run_command("discover", "--config", config, "--topic", "plant/#", "--seconds", "1")
        rejected = run_command("discover", "--url", broker.url)
        assert "hall-2" not in broker.read_log()
    assert "s3cret" not in result.stdout + result.stderr
    assert yaml.safe_load(result.stdout) == {
        "mqtt": mqtt,
        "groups": {"plant": {"topic": "plant/{asset}"}},
    }
    assert (rejected.returncode, rejected.stdout, rejected.stderr.count("\n")) == (1, "", 1)
    assert "password" in rejected.stderr and "--config" in rejected.stderr


def test_no_messages_is_an_error(broker):
    result = run_command("discover", "--url", broker.url, "--seconds", "0.2")
    assert (result.returncode, result.stdout) == (1, "")
    assert "Nothing arrived" in result.stderr


def test_connection_failure_preserves_an_existing_capture(tmp_path):
    capture = tmp_path / "capture.jsonl"
    capture.write_text("kept")
    result = run_command(
        "discover", "--url", f"mqtt://127.0.0.1:{reserve_port()}", "--save", capture
    )
    assert (result.returncode, capture.read_text()) == (1, "kept")
    assert "Cannot listen" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "--url or --config"),
        (["--url", "mqtt://eng:s3cret@127.0.0.1:PORT"], "password_file"),
        (["--url", "127.0.0.1:PORT"], "SCHEME://HOST:PORT"),
        (["--url", "mqtt://127.0.0.1:PORT", "--topic", "a/#/b"], "whole level"),
        (["--url", "mqtt://127.0.0.1:PORT", "--save", "no/such/directory/x"], "no directory"),
    ],
)
def test_bad_usage(arguments, expected_message):
    result = run_command(
        "discover", *(word.replace("PORT", str(reserve_port())) for word in arguments)
    )
    assert result.returncode == 2
    assert expected_message in result.stderr
    assert "s3cret" not in result.stderr
