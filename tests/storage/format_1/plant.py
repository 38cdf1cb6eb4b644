"""The simulated plant of the format-1 fixture. Both the generator and the tests import it."""

import zlib

import numpy as np

EPOCH, PERIOD, DAY = 1.7e9, 60.0, 1440  # DAY is in readings
SIGNALS = ("flow", "current", "temperature", "vibration")
GROUPS = {
    "pumps": {
        "topic": "pumps/{asset}",
        "time": "ts",
        "baseline": {"learn": "3d"},
        "assets": {"limit": {"signals": {"temperature": {"high": 70}}}},
    },
    "mixers": {
        "topic": "mixers/{asset}",
        "time": "ts",
        "baseline": {"learn": "1d"},
        "mode": {"signal": "recipe"},
    },
}
READING_COUNTS = {
    "pumps/learning": 3 * DAY // 2,
    "pumps/healthy": 40 * DAY,
    "pumps/anomaly": 6 * DAY,
    "pumps/step": 6 * DAY,
    "pumps/drift": 20 * DAY,
    "pumps/sensor": 4 * DAY,
    "pumps/limit": 4 * DAY,
    "pumps/accepted": 4 * DAY,
    "pumps/pending": 4 * DAY,
    "mixers/modes": 4 * DAY,
}
"""What each asset had sent when the fixture was saved. All of them ended at EPOCH."""


def simulate(name, start, stop, *, is_repaired=False):
    """Times and values of the readings with these indices. Each asset keeps its fault."""
    end = READING_COUNTS[name]
    index = np.arange(end + 30 * DAY)
    noise = np.random.default_rng(zlib.crc32(name.encode())).normal(size=(len(index), 6))
    values = np.array([32, 12, 60, 2]) + noise[:, :4] * [0.5, 0.1, 0.3, 0.05]
    values[:, :2] += noise[:, 4:5] * [1.5, 0.4]
    flow, current, temperature, vibration = values.T
    is_faulty = (index >= end - 100) & (not is_repaired)
    match name.partition("/")[2]:
        case "anomaly":
            vibration += 0.6 * (is_faulty | (abs(index - 5 * DAY) < 50))
        case "step":
            temperature += 0.6 * np.sin(index * 2 * np.pi / 700) + 3 * is_faulty
        case "drift" if not is_repaired:
            temperature += np.interp(index, [6 * DAY, 19 * DAY], [0, 2.0])
        case "sensor":
            current[(index >= end - 400) & (not is_repaired)] = 12.03
        case "limit":
            temperature += 15 * is_faulty
        case "accepted":
            vibration += 1.0 * (index >= end - 600)
        case "pending":
            vibration += 1.0 * is_faulty
        case "modes":
            flow += 10 * (index // 360 % 2)
    return EPOCH + PERIOD * (index[start:stop] + 1 - end), values[start:stop].round(2)


def create_readings(name, start, stop, *, offsets=0, **options):
    from ocsvm_monitor.ingest.samples import Readings, category_code

    time, values = simulate(name, start, stop, **options)
    group, _, asset = name.partition("/")
    signals, values, texts = SIGNALS, values + offsets, {}
    if group == "mixers":
        texts = {category_code(text): text for text in "AB"}
        recipe = np.array(list(texts))[np.arange(start, stop) // 360 % 2]
        signals, values = (*SIGNALS, "recipe"), np.column_stack([values, recipe])
    assets = np.zeros(len(time), np.intp)
    return Readings(group, signals, [asset], assets, time, values, categories=texts)
