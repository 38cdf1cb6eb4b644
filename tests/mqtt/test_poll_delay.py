"""Tests the poll delay against a simulated broker, in virtual time."""

import pytest

from ocsvm_monitor.mqtt.poll_delay import AdaptivePollDelay

DURATION_SECONDS = 10
ROUND_TRIP_SECONDS = 0.0001


def simulate_reads(rate, window, is_split=False):
    """Returns the read count of the last second, and the broker's maximum queue length.

    If `is_split`, a read gets only what was sent before the previous read, as with Nagle's
    algorithm.
    """
    poll_delay, now, total_read, delayed_count, read_count, max_queue_length = (
        AdaptivePollDelay(),
        0.0,
        0,
        0,
        0,
        0,
    )
    while now < DURATION_SECONDS:
        now = max(now + poll_delay.delay_seconds + ROUND_TRIP_SECONDS, (total_read + 1.001) / rate)
        queue_length = int(now * rate) - total_read
        sent_count = min(queue_length, window)
        batch_size, delayed_count = (
            (max(delayed_count, 1), sent_count - max(delayed_count, 1))
            if is_split
            else (sent_count, 0)
        )
        poll_delay.record_read(100 * batch_size, batch_size, not is_split and batch_size > 1, now)
        total_read, max_queue_length = total_read + batch_size, max(max_queue_length, queue_length)
        read_count += now > DURATION_SECONDS - 1
    return read_count, max_queue_length


@pytest.mark.parametrize("rate", [150, 300, 600, 1000, 2000])
def test_steady_traffic_is_read_in_batches(rate):
    assert simulate_reads(rate, window=20)[0] < 150


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(("rate", "window"), [(5000, 1), (10_000, 5), (2000, 20), (50_000, 20)])
def test_the_queue_of_a_broker_with_any_window_stays_short(rate, window, is_split):
    assert simulate_reads(rate, window, is_split)[1] < 500
