import math
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from ocsvm_monitor.ingest.conversions import CounterRate
from ocsvm_monitor.ingest.times import parse_times


def test_messages_queued_in_an_outage_give_no_false_rate():
    arrivals = [*range(10), *(300 + n / 1000 for n in range(290)), 301, 302]
    counts = [*range(300), 301, 302]
    counter = CounterRate()
    rates = [
        counter.update_rate(n, arrival, has_timestamp=False)
        for n, arrival in zip(counts, arrivals, strict=True)
    ]
    assert rates[-1] == 1
    assert {rate for rate in rates if not math.isnan(rate)} == {1}


def test_counter_without_timestamps_adapts_to_a_new_interval():
    for interval in (100, 0.01):
        counter = CounterRate()
        arrivals = [*range(10), *(9 + n * interval for n in range(1, 3000))]
        rates = [
            counter.update_rate(2 * arrival, arrival, has_timestamp=False) for arrival in arrivals
        ]
        assert rates[-1] == pytest.approx(2)


def test_a_repeated_or_late_count_does_not_disturb_the_next_rate():
    counter = CounterRate()
    rates = [
        counter.update_rate(*sample) for sample in [(0, 0), (20, 10), (20, 10), (10, 5), (40, 20)]
    ]
    assert rates == pytest.approx([math.nan, 2, 2, math.nan, 2], nan_ok=True)


def test_arrival_time_resolves_an_ambiguous_local_time():
    instants = [datetime.fromisoformat(f"2026-10-25T0{hour}:30:00Z").timestamp() for hour in (0, 1)]
    times = parse_times(["2026-10-25 02:30:00"] * 2, instants, ZoneInfo("Europe/Berlin"))
    assert times.tolist() == instants
