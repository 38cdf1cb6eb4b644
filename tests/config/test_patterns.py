import random

from paho.mqtt.client import topic_matches_sub

from ocsvm_monitor.config.patterns import compile_name_pattern, compile_topic_pattern


def test_topics_match_as_in_paho():
    rng = random.Random(0)
    match_count = 0
    for _ in range(3000):
        levels = rng.choices(["a", "b.", "+", "{}"], k=rng.randint(1, 3)) + ["#"] * rng.randint(
            0, 1
        )
        pattern = compile_topic_pattern(
            "/".join(level.replace("{}", f"{{p{index}}}") for index, level in enumerate(levels))
        )
        topic = "/".join(rng.choices(["a", "b.", "bb", "$SYS"], k=rng.randint(1, 4)))
        expected = topic_matches_sub(pattern.filter, topic)
        assert (pattern.match(topic) is not None) == expected, (pattern.filter, topic)
        match_count += expected
    assert match_count > 300


def test_name_placeholder_ends_at_separator():
    pattern = compile_name_pattern("ns=2;s={line}/{asset}.{signal...}")
    assert pattern.match("ns=2;s=L.1/P1.oil.t") == {"line": "L.1", "asset": "P1", "signal": "oil.t"}
    assert pattern.match("ns=2;s=P1.oil") is None
