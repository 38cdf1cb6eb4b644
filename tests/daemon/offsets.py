"""Injects faults of a given size into given signals of the harness's pumps."""


def send_offsets(harness, asset, count=100, **offsets):
    """Sends readings with `offsets` added, by signal. Blocks until the daemon has received them."""
    expected_count = harness.get_received_count() + count
    harness.broker.publish(
        (topic, reading | {signal: reading[signal] + offset for signal, offset in offsets.items()})
        for topic, reading in harness.generate_messages(asset, count)
    )
    harness.wait_until(lambda: harness.get_received_count() >= expected_count)
