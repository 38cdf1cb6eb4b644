"""Hand-written alternatives to the monitor: paho, with one model and one gauge per asset."""

import json
import time

import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client
from prometheus_client import Gauge, start_http_server
lazy import sklearn
lazy from river.anomaly import HalfSpaceTrees
lazy from sklearn.svm import OneClassSVM


def create_no_scorer(traffic, solves):
    """The lower bound on cost: no scorer, so payloads are not even parsed."""
    return None


def create_scikit_learn_scorer(traffic, solves):
    """One `decision_function` call per message, scaled directly, which is faster than a Pipeline.

    `solves` is the seconds between two fits in the fleet, and the shape and ν of each solve in one
    fit.
    """
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    (fit_interval_seconds, shapes), rng, names = (
        solves,
        np.random.default_rng(0),
        traffic.signal_names,
    )

    def fit_model(rows, nu):
        centre, scale = rows.mean(axis=0), rows.std(axis=0)
        return OneClassSVM(nu=nu, tol=1e-2).fit((rows - centre) / scale), centre, scale

    baseline = traffic.generate_values(rng, max(rows for rows, _, _ in shapes))
    models = {
        f"{traffic.area}/m{n}": fit_model(baseline, shapes[-1][2])
        for n in range(traffic.asset_count)
    }
    refit_rows = rng.normal(size=(len(baseline), max(columns for _, columns, _ in shapes)))
    next_fit_time = None

    def score_message(topic, fields):
        nonlocal next_fit_time
        next_fit_time = next_fit_time or time.monotonic() + fit_interval_seconds
        if time.monotonic() > next_fit_time:
            next_fit_time += fit_interval_seconds
            for rows, columns, nu in shapes:
                fit_model(refit_rows[:rows, :columns], nu)
        model, centre, scale = models[topic]
        row = (np.array([[fields[name] for name in names]]) - centre) / scale
        return -model.decision_function(row)[0]

    return score_message


def create_river_scorer(traffic, solves):
    """`HalfSpaceTrees` with default parameters, after its first window.

    It is given the signals' ranges, so it needs no `MinMaxScaler`.
    """
    baseline = traffic.generate_values(np.random.default_rng(0), 300)
    ranges = zip(baseline.min(axis=0).tolist(), baseline.max(axis=0).tolist(), strict=True)
    limits, models = dict(zip(traffic.signal_names, ranges, strict=True)), {}
    for number in range(traffic.asset_count):
        model = models[f"{traffic.area}/m{number}"] = HalfSpaceTrees(limits=limits, seed=number)
        for row in baseline.tolist():
            model.learn_one(dict(zip(traffic.signal_names, row, strict=True)))

    def score_message(topic, fields):
        model = models[topic]
        result = model.score_one(fields)
        model.learn_one(fields)
        return result

    return score_message


PEER_NAMES = {
    create_no_scorer: "empty callback",
    create_scikit_learn_scorer: "scikit-learn",
    create_river_scorer: "river",
}


def run_peer(peer, traffic, solves, broker_port, http_port):
    """Subscribes at QoS 1, as the monitor does, so the publisher's QoS decides for both."""
    score_message, message_count, gauges = peer(traffic, solves), 0, {}
    scores = Gauge("anomaly_score", "Of the latest message", ["topic"])
    Gauge("handled", "Messages so far").set_function(lambda: message_count)

    def count_message(client, userdata, message):
        nonlocal message_count
        message_count += 1

    def handle_message(client, userdata, message):
        nonlocal message_count
        topic = message.topic
        if topic not in gauges:
            gauges[topic] = scores.labels(topic)
        gauges[topic].set(score_message(topic, json.loads(message.payload)))
        message_count += 1

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = handle_message if score_message else count_message
    client.on_connect = lambda *_: client.subscribe(f"{traffic.area}/#", qos=1)
    client.on_subscribe = lambda *_: start_http_server(http_port, "127.0.0.1")
    client.connect("127.0.0.1", broker_port)
    client.loop_forever()
