"""Creates decoders and inspects their results in tests."""

import math

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.decoder import Decoder

NOW = 1772352000.0


def create_settings(limits=None, **group):
    return Settings.model_validate({"limits": limits or {}, "groups": {"g": group}})


def create_decoder(limits=None, **group):
    return Decoder(create_settings(limits, **group))


def get_rows(decoded):
    """Returns (asset, {signal: value}) in arrival order. NaN becomes None, a category its text."""
    entries = []
    for samples in decoded.samples:
        for index, values in enumerate(samples.values.tolist()):
            cells = [
                None if math.isnan(value) else samples.categories.get(value, value)
                for value in values
            ]
            row = dict(zip(samples.signals, cells, strict=True))
            entries.append((samples.order[index], samples.assets[samples.asset[index]], row))
    return [(asset, row) for _, asset, row in sorted(entries, key=lambda entry: entry[0])]


def get_drop_counts(decoded):
    return {drop.reason: drop.count for drop in decoded.drops}
