import json

import pytest
from click.testing import CliRunner

from bench import servers
from ocsvm_monitor.cli.main import program
from ocsvm_monitor.engine.views import Alarm
from tests.daemon.web import views
from tests.daemon.web.views import StubStatusSource, create_asset, create_plant, run_web_server


@pytest.fixture(scope="module")
def server():
    assets = [*create_plant(), create_asset("calm", group="fans")]
    with run_web_server(StubStatusSource(assets, views.create_status_with_problems())) as server:
        yield server


def run_status(server, *arguments):
    return CliRunner().invoke(program, ["status", "--url", server.url, *arguments])


def get_normalized_lines(result):
    assert result.exit_code == 0, result.output
    return [" ".join(line.split()) for line in result.output.splitlines()]


def test_list_is_sorted_worst_first_below_daemon_problems(server):
    lines = get_normalized_lines(run_status(server))
    assert lines[0].startswith("PROBLEM: Nothing has arrived on fnas/#")
    assert "Silent: fnas/# has never delivered" in lines
    assert any(line.startswith("Dropped: 7 malformed in pumps, such as plant/") for line in lines)
    rows = [line for line in lines if line.startswith("pumps/")]
    assert [row.split()[0] for row in rows] == [status.name for status in create_plant()]
    assert rows[0] == "pumps/hot ALARM 9.00 anomaly: temperature is 81.5 °C, expected 62 °C"
    assert "pumps/new learning - 40% learned, about 3 h of running left" in rows


def test_search_and_limit_filter_the_list(server):
    lines = get_normalized_lines(run_status(server, "--search", "CALM", "--limit", "1"))
    assert lines[-2].startswith("fans/calm") and lines[-1] == "... and 1 more"
    assert get_normalized_lines(run_status(server, "--search", "nobody"))[-1] == "No asset matches."


@pytest.mark.parametrize("name", ["pumps/warm", "warm"])
def test_asset_detail(server, name):
    lines = get_normalized_lines(run_status(server, name))
    assert "pumps/warm: ALARM" in lines and "Severity rank: 3 of 5" in lines
    assert any(line.startswith("temperature 81.5 62 1 61 61 °C 5") for line in lines)
    assert lines[-1].endswith("- temperature is 81.5 °C, expected 62 °C")


@pytest.mark.parametrize("condition", create_plant(), ids=lambda condition: condition.asset)
def test_every_condition_can_be_shown(server, condition):
    assert f"State: {condition.state}: {condition.reason}" in get_normalized_lines(
        run_status(server, condition.name)
    )


def test_escalations_and_a_severity_of_millions_are_shown():
    alarm = Alarm("anomaly", views.NOW, (views.OVERHEAT_CAUSE,), escalations=1)
    source = StubStatusSource(
        [
            views.create_alarmed_asset("a", 900.0),
            views.create_alarmed_asset("b", 2.5e6, alarms=(alarm,)),
        ]
    )
    source.timeline.add_scores(views.create_scores([("pumps/b", views.NOW, 2.5e6)]))
    with run_web_server(source) as server:
        listing, detail = (
            get_normalized_lines(run_status(server)),
            get_normalized_lines(run_status(server, "b")),
        )
    assert listing[-2].startswith("pumps/b ALARM 2.5e+06 anomaly, escalated once: temperature is")
    assert listing[-1].startswith("pumps/a ALARM 900 anomaly: temperature is")
    assert any(line.startswith("Peak severity: 2.5e+06 in 15m") for line in detail)
    assert detail[-1].startswith("anomaly, escalated once ")


def test_json_output_matches_the_api(server):
    printed = json.loads(run_status(server, "--json").output)
    assert printed["assets"] == views.fetch_document(server, "assets")["assets"]
    assert printed["monitor"]["problems"] == views.fetch_document(server, "status")["problems"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("Pumps/HOT", "Did you mean pumps/hot"), ("calm", "several groups: fans/calm, pumps/calm")],
)
def test_unknown_or_ambiguous_name_gets_suggestions(server, name, message):
    result = run_status(server, name)
    assert result.exit_code == 2 and message in result.output


def test_config_address_is_used_and_proxy_is_ignored(server, tmp_path):
    http = {"listen": f"127.0.0.1:{server.port}"}
    config = servers.write_config(tmp_path, "mqtt://b", {"g": {"topic": "{asset}"}}, http=http)
    proxy = {"http_proxy": f"http://127.0.0.1:{servers.reserve_port()}", "no_proxy": ""}
    result = CliRunner().invoke(program, ["status", "--config", str(config)], env=proxy)
    assert result.exit_code == 0 and "pumps/hot" in result.output


def test_control_characters_in_names_are_escaped():
    with run_web_server(StubStatusSource(views.create_assets_with_special_names())) as server:
        results = [
            run_status(server),
            *(run_status(server, f"pumps/{name}") for name in views.SPECIAL_NAMES),
        ]
    for result in results:
        assert result.exit_code == 0 and result.output.replace("\n", "").isprintable()
    assert r"line\nbreak\r\x00\x1b[2J" in results[0].output


def test_stopped_daemon_unresponsive_daemon_and_wrong_url_have_distinct_errors():
    source = StubStatusSource()
    with run_web_server(source) as server:
        source.is_loop_running = False
        unresponsive = run_status(server)
        wrong_url = CliRunner().invoke(program, ["status", "--url", f"{server.url}/metrics"])
    stopped = run_status(server)
    assert (unresponsive.exit_code, wrong_url.exit_code, stopped.exit_code) == (1, 1, 1)
    assert "main loop did not answer" in unresponsive.output
    assert "is not the monitor's API" in wrong_url.output
    assert "Is the daemon running?" in stopped.output
