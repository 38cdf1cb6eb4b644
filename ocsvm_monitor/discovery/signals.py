"""Finds the fields that need a `type`: waveforms, hex process data and categories."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ocsvm_monitor.config.patterns import compile_topic_pattern
from ocsvm_monitor.discovery import vocabulary
from ocsvm_monitor.discovery.topic_tree import Cluster
from ocsvm_monitor.ingest.fields import LIST_FIELD_SUFFIX
from ocsvm_monitor.ingest.values import to_number

# Minimum length of a numeric list that is a waveform. It is lower if the list has both signs.
MIN_WAVEFORM_POINTS = 32
MIN_BIPOLAR_WAVEFORM_POINTS = 8
# Process data with more digits than this holds several values.
MAX_SINGLE_VALUE_HEX_DIGITS = 8
MAX_VALUES_PER_SIGNAL = 64

_CATEGORY_NAME = re.compile(r"(?:recipe|product|program|mode|state|step|phase)(?:name)?$")


@dataclass
class SignalTypes:
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    wide_hex_signals: list[str] = field(default_factory=list)
    categorical_signals: list[str] = field(default_factory=list)


def infer_signal_types(cluster: Cluster) -> SignalTypes:
    types = SignalTypes()
    for name, values in _group_values_by_signal(cluster).items():
        signal = name.removesuffix(LIST_FIELD_SUFFIX)
        texts = [value for value in values if isinstance(value, str) and value]
        if not signal or vocabulary.is_device_metadata(signal):
            continue
        if name != signal and any(map(_is_waveform, values)):
            types.settings[signal] = {"type": "waveform"}
        elif texts and all(vocabulary.is_hex(signal, text) for text in texts):
            types.settings[signal] = {"type": "hex"}
            if max(len(text.removeprefix("0x")) for text in texts) > MAX_SINGLE_VALUE_HEX_DIGITS:
                types.wide_hex_signals.append(signal)
        elif _CATEGORY_NAME.search(vocabulary.normalize_leaf(signal)) and any(
            math.isnan(to_number(text)) for text in texts
        ):
            types.categorical_signals.append(signal)
    return types


def _group_values_by_signal(cluster: Cluster) -> dict[str, list[Any]]:
    patterns = [compile_topic_pattern(pattern) for pattern in cluster.patterns]
    values: dict[str, list[Any]] = defaultdict(list)
    for shape in cluster.shapes:
        placeholders = next(filter(None, (pattern.match(shape.topic) for pattern in patterns)), {})
        prefix = placeholders.get("signal", "").replace("/", ".")
        for row in shape.rows[:MAX_VALUES_PER_SIGNAL]:
            for name, value in row.items():
                field_name = name.removesuffix(LIST_FIELD_SUFFIX)
                stored = values[
                    ".".join(filter(None, (prefix, field_name))) + name[len(field_name) :]
                ]
                if len(stored) < MAX_VALUES_PER_SIGNAL:
                    stored.append(value)
    return values


def _is_waveform(points: Any) -> bool:
    if not isinstance(points, list) or not all(type(point) in (int, float) for point in points):
        return False
    is_bipolar = len(points) >= MIN_BIPOLAR_WAVEFORM_POINTS and min(points) < 0 < max(points)
    return is_bipolar or len(points) >= MIN_WAVEFORM_POINTS
