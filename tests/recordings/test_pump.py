"""A real pump's recording, published to mosquitto, raises an alarm that Prometheus scrapes."""

import subprocess

import pandas as pd

from bench import servers

LEARN_ROWS = 400
TOPIC = "plant/{asset}/telemetry"


def test_the_alarm_is_raised_during_the_fault_and_not_before(recordings, broker, tmp_path):
    table = pd.read_csv(recordings / "skab/valve1/1.csv", sep=";")
    fault_rows = table.index[table["anomaly"] == 1]
    table["datetime"] = table["datetime"].str.replace(" ", "T") + "Z"
    rows = table.drop(columns=["anomaly", "changepoint"]).to_dict("records")
    group = {"topic": TOPIC, "time": "datetime", "baseline": {"learn": LEARN_ROWS}}
    config = servers.write_config(tmp_path, broker.url, {"pumps": group})

    with (
        servers.run_monitor(config) as monitor,
        servers.run_prometheus(tmp_path, [monitor.port]) as prometheus,
    ):
        monitor.wait_until(monitor.is_ready)

        def publish_rows(start, end):
            """Publishes rows. Returns the alarm count once Prometheus shows them all as scored."""
            broker.publish((TOPIC.format(asset="pump"), row) for row in rows[start:end])
            scored_metric = "ocsvm_readings_scored_total"
            monitor.wait_until(lambda: prometheus.query_value(scored_metric) == end - LEARN_ROWS)
            return prometheus.query_value('sum(ocsvm_alarms_total{group="pumps", asset="pump"})')

        assert publish_rows(0, fault_rows[0]) == 0
        assert publish_rows(fault_rows[0], fault_rows[-1] + 1) >= 1

        lint = subprocess.run(
            [servers.find_program("promtool"), "check", "metrics"],
            input=monitor.get("/metrics")[1],
            capture_output=True,
            text=True,
        )
        assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")
