"""One topic per signal, published at mosquitto's maximum rate."""

import numpy as np
import pytest

from bench.servers import run_monitor, run_mosquitto, write_config
from tests.alignment.harness import SIGNAL_TOPIC, YEAR_2020


@pytest.mark.parametrize("fields", [{}, {"value": "v", "time": "t"}], ids=["bare", "timestamped"])
def test_each_round_is_scored_once(tmp_path, fields):
    rows = np.random.default_rng(0).normal(size=(300, 3, 4)).tolist()
    messages = [
        (f"plant/m{asset}/s{signal}", {"v": value, "t": YEAR_2020 + index} if fields else value)
        for index, row in enumerate(rows)
        for asset, values in enumerate(row)
        for signal, value in enumerate(values)
    ]
    group = {"topic": SIGNAL_TOPIC, "baseline": {"learn": 200, "refit_every": "never"}, **fields}
    with (
        run_mosquitto(tmp_path, "max_queued_messages 0") as broker,
        run_monitor(write_config(tmp_path, broker.url, {"g": group})) as daemon,
    ):
        daemon.wait_until(daemon.is_ready)
        broker.publish(messages)
        daemon.wait_until(lambda: daemon.get_value("ocsvm_readings_scored_total") == 3 * 100)
        assert not daemon.get_value("ocsvm_messages_dropped_total")
