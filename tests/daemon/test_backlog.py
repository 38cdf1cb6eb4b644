import random
from collections import Counter

import pytest

from ocsvm_monitor.daemon import backlog
from ocsvm_monitor.daemon.backlog import Backlog


def drain_backlog(queue):
    messages = []
    while queue:
        messages += queue.pop_batch()
    return messages


@pytest.mark.parametrize("seed", range(10))
def test_shedding_drops_and_counts_the_oldest_messages_of_high_volume_topics(seed):
    rng = random.Random(seed)
    topics = (
        ["flood"] * 9000 + ["torrent"] * 7000 + [f"quiet/{index % 50}" for index in range(1000)]
    )
    rng.shuffle(topics)
    messages = [
        (topic, b"x" * rng.randrange(300), float(index), False)
        for index, topic in enumerate(topics)
    ]
    queue = Backlog()
    queue.add_messages(messages, 0.0)
    dropped_counts = queue.shed_load()
    assert set(dropped_counts) == {"flood", "torrent"}
    assert 0.45 < dropped_counts.total() / len(messages) < 0.55
    seen_counts = Counter()
    survivors = []
    for message in messages:
        seen_counts[message[0]] += 1
        if seen_counts[message[0]] > dropped_counts[message[0]]:
            survivors.append(message)
    assert drain_backlog(queue) == survivors


def test_a_flood_of_distinct_topics_is_halved_too():
    queue = Backlog()
    queue.add_messages([(f"t/{index:05}", b"1", 0.0, False) for index in range(10_000)], 0.0)
    assert queue.shed_load().total() == len(drain_backlog(queue)) == 5000


def test_backlog_is_full_by_size_or_delay_but_not_with_one_old_message():
    queue = Backlog()
    queue.add_messages([("t", b"1", 0.0, False)], 0.0)
    assert not queue.is_full(3600.0)
    queue.add_messages([("t", b"x" * 2**20, 0.0, False)], 0.0)
    assert not queue.is_full(1.0)
    assert queue.is_full(backlog.MAX_DELAY_SECONDS + 1)
    queue.add_messages([("t", b"x" * backlog.MAX_BACKLOG_BYTES, 0.0, False)], 0.0)
    assert queue.is_full(0.0)


@pytest.mark.parametrize("seconds_per_message", [2e-6, 2e-5])
def test_batch_duration_converges_to_the_target(seconds_per_message):
    queue = Backlog()
    for _ in range(20):
        queue.add_messages([("t", b"x" * 10, 0.0, False)] * 20_000, 0.0)
        seconds = len(queue.pop_batch()) * seconds_per_message
        queue.adjust_batch_size(seconds)
    assert seconds == pytest.approx(backlog.TARGET_BATCH_SECONDS, rel=0.1)
