import math
import random
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from bench.servers import create_certificate
from ocsvm_monitor.cli.main import program
from ocsvm_monitor.config import load
from ocsvm_monitor.config.load import load_settings, parse_settings
from ocsvm_monitor.config.settings import Detector, Span
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.estimators.registry import PLAIN_OPTIONS
from tests.fuzzing import mutate_bytes

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "config"
MINIMAL_CONFIG = "groups:\n  g:\n    topic: m/{asset}\n"


def parse_config(text):
    return parse_settings(text, Path("c.yaml"))


def parse_group(*lines):
    return parse_config(MINIMAL_CONFIG + "".join(f"    {line}\n" for line in lines)).groups["g"]


def collect_errors(text):
    with pytest.raises(InputError) as error_info:
        parse_config(text)
    matches = re.findall(r"^c\.yaml, line (\d+): (.*)", str(error_info.value), re.MULTILINE)
    return [(int(line), message) for line, message in matches]


def test_scalars_are_converted_by_setting_type():
    parsed = parse_group(
        "detector: {nu: 1e-6}",
        "labels: {shift: 22:00, hall: 010, country: no, version: 1.10, day: 2026-13-45}",
        "baseline: {min_readings: 010, learn: 1h 30m, refit_every: Never, window: 2 weeks}",
        "running: {signal: on, equals: ON}",
    )
    assert parsed.detector.nu == 1e-6
    assert list(parsed.labels.values()) == ["22:00", "010", "no", "1.10", "2026-13-45"]
    assert (parsed.baseline.min_readings, parsed.baseline.window) == (10, 14 * 86400)
    assert parsed.baseline.learn == Span(seconds=5400)
    assert parsed.baseline.refit_every == Span(seconds=math.inf)
    assert (parsed.running.signal, parsed.running.equals) == ("on", "ON")


@pytest.mark.parametrize(
    ("equals", "extra_line", "expected"),
    [
        ("RUN", "", "RUN"),
        ("3", "", 3.0),
        ("'3'", "", 3.0),
        ("true", "", 1.0),
        ("3.0", "mode: {signal: s}", "3"),
        ("True", "signals: {s: {type: categorical}}", "true"),
    ],
)
def test_equals_is_text_only_for_categorical_signal(equals, extra_line, expected):
    parsed = parse_group(f"running: {{signal: s, equals: {equals}}}", extra_line)
    assert parsed.running.equals == expected
    assert parsed.is_categorical("s") == isinstance(expected, str)
    assert not parsed.is_categorical("other")


def test_asset_inherits_and_overrides_group_settings():
    parsed = parse_group(
        "labels: {hall: a}",
        "alarm: {margin: 2.5, on_delay: 1m}",
        "signals: {t: {unit: K, high: 90}}",
        "reading: {every: 5s}",
        "running: {signal: s, above: 1, settle: 1m}",
        "mode: {signal: r}",
        "detector: {method: plain, nu: 0.2, gamma: 0.5}",
        "assets:",
        "  inheriting:",
        "  overriding:",
        "    labels: {line: 4}",
        "    alarm: {margin: 3}",
        "    signals: {t: {high: 70}}",
        "    reading: {trigger: n}",
        "    running: {equals: RUN}",
        "    mode: null",
        "    detector: {model: aderh}",
    )
    inheriting, overriding = (
        parsed.get_asset_settings("inheriting"),
        parsed.get_asset_settings("overriding"),
    )
    assert all(value == getattr(parsed, key) for key, value in inheriting)
    assert overriding.labels == {"hall": "a", "line": "4"}
    assert (overriding.alarm.margin, overriding.alarm.on_delay) == (3, 60)
    assert (overriding.signals["t"].unit, overriding.signals["t"].high) == ("K", 70)
    assert (overriding.reading.every, overriding.reading.trigger, overriding.mode) == (
        None,
        "n",
        None,
    )
    assert (overriding.running.above, overriding.running.equals, overriding.running.settle) == (
        None,
        "RUN",
        60,
    )
    assert (overriding.detector.method, overriding.detector.get_estimator_options()) == (
        "plain",
        {},
    )
    assert parsed.detector.get_estimator_options() == {"nu": 0.2, "gamma": 0.5}


def test_anchors_and_merges():
    parsed = parse_group("signals:", "  a: &k {unit: K, low: 1}", "  b: {<<: *k, low: 2}")
    assert (parsed.signals["b"].unit, parsed.signals["b"].low) == ("K", 2)


def test_every_pointwise_estimator_option_is_configurable():
    options = {option for model in PLAIN_OPTIONS.values() for option in model}
    assert set(Detector.model_fields) == options | {"method", "model"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ignor: [a]", "did you mean ignore?"),
        ("margin: 3", "belongs under groups.NAME.alarm"),
        ("topic: other/{asset}", "already set on line 3"),
        ("alarm: {margin:3}", "space after the colon"),
        ("alarm: {margin: 0}", "above 0"),
        ("alarm: {margin: .nan}", "write a number"),
        ("alarm: {margin: nan}", "finite"),
        ("alarm: 3", "keys with values"),
        ("stale_after:", "no value"),
        ("stale_after: 300", "300s"),
        ("stale_after: 5 parsecs", "not a duration"),
        ("stale_after: 6M", "ambiguous"),
        ("baseline: {learn: 99}", "at least 100"),
        ("baseline: {learn: never}", "must end"),
        ("baseline: {refit_every: 0}", "above zero"),
        ("signals: {t: {low: 5, high: 5}}", "below high"),
        ("signals: {t: {low: 1,5}}", "decimal point"),
        ("signals: {t: {scale: 2}}", "type: hex"),
        ("signals: {t: {type: text}}", "'categorical'"),
        ("signals: {t: {topic: '{site}/t'}}", "other assets"),
        ("signals: {t: {topic: #}}", "close each bracket"),
        ("labels: {asset: x}", "asset_name"),
        ("labels: {my-line: x}", "Prometheus label"),
        ("labels: {__name__: x}", "Prometheus label"),
        ("detector: {gamma: 1}", "method: plain"),
        ("detector: {method: plain, model: aderh, nu: 0.1}", "no option nu"),
        ("detector: {method: plain, degree: 2}", "kernel: polynomial"),
        ("detector: {method: plain, kernel: gauss}", "rbf"),
        ("reading: {every: 1s, trigger: n}", "keep one"),
        ("running: {signal: s}", "above or equals"),
        ("running: {above: 1}", "write signal"),
        ("mode: {learn: 2h}", "add signal"),
        ("records: {list: a}", "format: records"),
        ("asset: p1", "use include"),
        ("name_pattern: '{asset}'", "names the signal"),
        ("timezone: Berlin", "Europe/Berlin"),
        ("only: [*.temp]", "quote"),
        ("only: a, b", "[a, b]"),
        ("time:\xa0ts", "no-break"),
        ("\xa0time: ts", "no-break"),
        ("```", "pasting"),
        ("time: !env TS", "tags"),
        ("\ttime: ts", "tabs"),
        ("time: \x07", "control character"),
    ],
)
def test_invalid_line_gives_one_error_with_line_number_and_hint(line, expected):
    ((line_number, message),) = collect_errors(f"{MINIMAL_CONFIG}    {line}\n    include: [a]\n")
    assert line_number == 4
    assert expected in message


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("#", "starts a comment"),
        ("$share/g/m/{asset}", "shared subscription"),
        ("m/+/data", "nothing names the asset"),
        ("m/#/{asset}", "last one"),
        ("m/pump{asset}", "whole level"),
        ("m/*/{asset}", "no wildcard"),
        ("m/{Asset}", "write {asset}"),
        ("m/{group}/{asset}", "group_name"),
        ("m/{asset}/{asset}", "twice"),
        ("m/{signal...}/{asset}", "put it last"),
        ("m/{asset", "brace"),
        ("{asset}/data", "quote"),
        ("{asset}", "quotes"),
    ],
)
def test_invalid_topic_is_rejected(topic, expected):
    ((line_number, message),) = collect_errors(f"groups:\n  g:\n    topic: {topic}\n")
    assert line_number == 3
    assert expected in message


@pytest.mark.parametrize(
    ("mqtt", "expected"),
    [
        ("{url: 'mqtt://me:hunter2@host'}", "password_file"),
        ("{password: hunter2}", "password_file"),
        ("mqtt://me:hunter2@host", "keys with values"),
        ("{url: 'tcp://host'}", "mqtts"),
        ("{password_file: p}", "username"),
        ("{tls: {ca_file: ca.pem}}", "not encrypted"),
        ("{events_topic: 'a/#'}", "without +"),
        ("{events_topic: 'a/{kind}'}", "{group} and {asset}"),
        ("{events_topic: 'm/{asset}'}", "would mix"),
        ("{qos: 2}", "0 or 1"),
    ],
)
def test_mqtt_errors_never_include_password(mqtt, expected):
    ((line_number, message),) = collect_errors(f"mqtt: {mqtt}\n{MINIMAL_CONFIG}")
    assert line_number == 1
    assert expected in message
    assert "hunter2" not in message


def test_all_errors_are_reported_without_duplicates():
    errors = collect_errors(
        "http: {listen: 80}\n"
        "groups:\n"
        "  a:\n"
        "    topc: m/{asset}\n"
        "    alarm: {margin: x}\n"
        "    sparkplug: {rebirth: true}\n"
        "    assets:\n"
        "      p1:\n"
        "      p2: {signals: {t: {low: 2, high: 1, unti: K}}}\n"
        "  b: {}\n"
    )
    assert [line for line, _ in errors] == [1, 4, 5, 6, 9, 9, 10]


def test_group_error_is_not_repeated_for_assets():
    text = f"{MINIMAL_CONFIG}    mode: {{signal: s}}\n    running: {{signal: s, above: 1}}\n"
    assert [line for line, _ in collect_errors(f"{text}    assets: {{a: , b: }}")] == [5]


def test_topic_is_required_only_for_live_monitoring():
    assert "topic" in collect_errors("groups: {g: {time: ts}}")[0][1]
    assert (
        parse_settings("groups: {g: {time: ts}}", Path("c"), require_topics=False).groups["g"].time
        == "ts"
    )


BILLION_LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9)
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BILLION_LAUGHS, "values"),
        ("a: " + "[" * 100_000, "nested"),
        ("a: &a [*a]", "refers to nothing"),
        (f"{MINIMAL_CONFIG}---\n{MINIMAL_CONFIG}", "second document"),
        ("", "nothing to watch"),
        ("time,value\n1,2", "not a config"),
    ],
    ids=["aliases", "nesting", "cycle", "documents", "empty", "csv"],
)
def test_malformed_document_is_rejected(text, expected):
    assert expected in collect_errors(text)[0][1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "cannot read"),
        (b"#" * (load.MAX_FILE_BYTES + 1), "over 4 MiB"),
        (b"\n\xb0", "line 2"),
    ],
    ids=["absent", "large", "encoding"],
)
def test_check_exits_2_on_unreadable_file(tmp_path, content, expected):
    if content:
        (tmp_path / "c.yaml").write_bytes(content)
    result = CliRunner().invoke(program, ["check", "--config", str(tmp_path / "c.yaml")])
    assert result.exit_code == 2
    assert expected in result.stderr


@pytest.mark.parametrize(
    "path", sorted(EXAMPLES_DIRECTORY.rglob("*.yaml")), ids=lambda path: path.stem
)
def test_check_accepts_each_example_with_bom_and_crlf(path, tmp_path):
    (tmp_path / "mqtt-password").write_text("secret")
    create_certificate(tmp_path, "ca")
    create_certificate(tmp_path, "client", "ca")
    copy = tmp_path / path.name
    copy.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert CliRunner().invoke(program, ["check", "--config", str(copy)]).exit_code == 0
    assert load_settings(copy).groups == load_settings(path).groups


def test_paths_resolve_from_config_directory_and_environment(tmp_path, monkeypatch):
    for name in ("STATE_DIRECTORY", "CREDENTIALS_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/runtime")
    monkeypatch.setattr(load, "SERVICE_RUNTIME_DIRECTORY", tmp_path / "run")

    def get_paths(extra_line=""):
        text = f"mqtt: {{username: me, password_file: pw}}\n{extra_line}\n{MINIMAL_CONFIG}"
        settings = parse_settings(text, Path("/etc/m/hall.yaml"))
        return [
            str(path)
            for path in (settings.state_dir, settings.control_socket, settings.mqtt.password_file)
        ]

    expected = ["/state/ocsvm-monitor/hall", "/runtime/ocsvm-monitor/hall.sock", "/etc/m/pw"]
    assert get_paths() == expected
    assert get_paths("state_dir: s\ncontrol_socket: /c.sock")[:2] == ["/etc/m/s", "/c.sock"]
    (tmp_path / "run").mkdir()
    (tmp_path / "pw").touch()
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/m")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert get_paths() == ["/var/lib/m", str(tmp_path / "run/hall.sock"), str(tmp_path / "pw")]


def test_mutated_config_is_parsed_or_rejected_with_line_number():
    rng = random.Random(0)
    full_config = re.sub(
        r" *#.*", "", (EXAMPLES_DIRECTORY / "full.yaml").read_text(encoding="utf-8")
    ).encode()
    error_messages = []
    for _ in range(1500):
        try:
            parse_config(mutate_bytes(full_config, rng).decode(errors="replace"))
        except InputError as error:
            error_messages.append(str(error))
    assert 0 < len(error_messages) < 1500
    assert all("c.yaml, line " in message for message in error_messages)


@pytest.mark.parametrize("selection", ['ignore: ["te*"]', "only: [flow]"])
@pytest.mark.parametrize("template", ["{}", "assets: {{a: {{{}}}}}"])
def test_limit_on_excluded_signal_is_rejected(selection, template):
    with pytest.raises(InputError, match=r"^c.yaml, line 5: .*temp: its limit could never alarm"):
        parse_group(selection, template.format("signals: {temp: {high: 50}}"))
    assert parse_group(selection, template.format("signals: {temp: {unit: K}}"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("control_socket: a.sock\ngroups: [", "a.sock"),
        ("grops: {}\r\ncontrol_socket: a.sock # here\r\nmqtt:\r\n\turl: x", "a.sock"),
        ("grops: {}\n# control_socket: a.sock", "c.sock"),
        ("control_sockt: a.sock", None),
        ("mqtt:\n  control_socket: a.sock", None),
        ("control_socket: [a.sock", None),
    ],
)
def test_single_key_is_loaded_from_invalid_config_unless_it_is_invalid(tmp_path, text, expected):
    (tmp_path / "c.yaml").write_text(text)
    settings = load.load_single_key(tmp_path / "c.yaml", "control_socket")
    assert (settings and settings.control_socket.name) == expected
