"""MonitorService in process, with a simulated clock."""

import json
from contextlib import closing, contextmanager

import numpy as np

from bench.servers import wait_until
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.broker_session import BrokerSession
from ocsvm_monitor.daemon.service import MonitorService
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.storage.database import StateDatabase
from tests.daemon.harness import LEARN_READING_COUNT, PUMP_GROUP, SIGNALS, generate_pump_values

START_TIME, DAY_SECONDS = 1.7e9, 86400


@contextmanager
def open_service(settings, path):
    broker_session = BrokerSession(settings, {}, None)  # it connects only on the first receive
    with (
        closing(broker_session.connection),
        closing(StateDatabase(path)) as database,
        closing(MonitorService(settings, Decoder(settings), database, broker_session)) as service,
    ):
        yield service, database


def create_pump_messages(asset, count):
    rows = enumerate(generate_pump_values(np.random.default_rng(0), count).tolist())
    bodies = [
        dict(zip(SIGNALS, row, strict=True), ts=START_TIME - 999 + index) for index, row in rows
    ]
    return [
        (f"plant/{asset}/telemetry", json.dumps(body).encode(), START_TIME, False)
        for body in bodies
    ]


def test_only_an_asset_that_never_finished_learning_is_forgotten_after_a_silent_week(tmp_path):
    settings = Settings.model_validate({"groups": {"pumps": PUMP_GROUP}})
    with open_service(settings, tmp_path) as (service, database):
        for asset, count in [("learned", LEARN_READING_COUNT + 50), ("learning", 50)]:
            service.score_messages(create_pump_messages(asset, count), Timestamp(START_TIME, 0))
        wait_until(
            lambda: service.poll_fits(Timestamp(START_TIME, 0)) or service.counters.fits.results
        )

        def get_saved_assets_at(wall, monotonic):
            service.score_messages([], Timestamp(wall, monotonic))
            assert service.writer.save_all(lambda: None)
            return [owner.removeprefix("pumps/") for owner in database.list_owners()]

        assert get_saved_assets_at(START_TIME + 900 * DAY_SECONDS, 60) == [
            "learned",
            "learning",
        ]  # only the clock jumps
        assert get_saved_assets_at(START_TIME + 6 * DAY_SECONDS, 6 * DAY_SECONDS) == [
            "learned",
            "learning",
        ]
        assert get_saved_assets_at(START_TIME + 8 * DAY_SECONDS, 8 * DAY_SECONDS) == ["learned"]
        assert get_saved_assets_at(START_TIME + 900 * DAY_SECONDS, 900 * DAY_SECONDS) == ["learned"]


def test_an_ignore_that_matches_no_field_is_logged_once(tmp_path, caplog):
    group = {"topic": "plant/{asset}", "ignore": ["rsi", "uptime"]}
    settings = Settings.model_validate({"groups": {"pumps": group}})
    with open_service(settings, tmp_path) as (service, _):
        message = "plant/p1", b'{"flow": 3, "rssi": -60, "uptime": 7}', START_TIME, False
        logged = []
        for seconds in (0, 60, 1000, 2000):
            service.score_messages([message], Timestamp(START_TIME + seconds, seconds))
            logged.append([text for text in caplog.messages if "ignore" in text])
    warning = ["ignore in pumps: no field matches rsi (did you mean rssi?)"]
    assert logged == [[], [], warning, warning]


def test_removing_a_group_with_pending_readings_removes_its_timeline(tmp_path):
    settings = Settings.model_validate({"groups": {"pumps": PUMP_GROUP}})
    other_settings = Settings.model_validate({"groups": {"fans": {"topic": "fans/{asset}"}}})
    with open_service(settings, tmp_path) as (service, _):
        messages = create_pump_messages("p", LEARN_READING_COUNT + 51)
        service.score_messages(messages[:-1], Timestamp(START_TIME, 0))
        wait_until(
            lambda: service.poll_fits(Timestamp(START_TIME, 0)) or service.counters.fits.results
        )
        service.score_messages(messages[-1:], Timestamp(START_TIME, 0))
        assert service.timeline.get_traces("pumps/p")
        service.apply_settings(other_settings, Timestamp(START_TIME, 0), lambda: None)
        assert not service.timeline.get_traces("pumps/p")
