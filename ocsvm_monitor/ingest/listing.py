"""Formats samples as JSON lines, for the `decode` command."""

import math
from collections.abc import Iterable, Iterator
from operator import itemgetter

import msgspec

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.capture import Message, format_time
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.ingest.drops import DropCounter
from ocsvm_monitor.ingest.samples import Samples

_MESSAGES_PER_BATCH = 200
_LISTED_FLAGS = ("retained", "historical", "shared")


class SampleFormatter:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._decoder = Decoder(settings)
        self._drops = DropCounter()
        self._message_count = self._good_sample_count = 0

    def format_lines(self, messages: Iterable[Message]) -> Iterator[bytes]:
        """Yields one JSON line per sample, in arrival order."""
        try:
            for message in messages:
                self._decoder.feed_message(*message)
                self._message_count += 1
                if self._message_count % _MESSAGES_PER_BATCH == 0:
                    yield from self._flush_lines()
        except InputError:
            yield from self._flush_lines()
            raise
        yield from self._flush_lines()

    def format_summary(self) -> Iterator[str]:
        for drop in self._drops.flush_drops():
            location = f" in {drop.group}" if drop.group else ""
            yield f"{drop.reason}{location}: {drop.count}, first on {drop.topic}: {drop.detail}"
        yield from self._decoder.describe_unmatched_ignores()
        yield f"messages: {self._message_count}, good samples: {self._good_sample_count}"

    def _flush_lines(self) -> Iterator[bytes]:
        decoded = self._decoder.flush_batch()
        for drop in decoded.drops:
            self._drops.add(drop.group, drop.reason, drop.topic, drop.detail, drop.count)
        lines = [line for samples in decoded.samples for line in self._format_samples(samples)]
        return (line for _, line in sorted(lines, key=itemgetter(0)))

    def _format_samples(self, samples: Samples) -> Iterator[tuple[int, bytes]]:
        group = self._settings.groups[samples.group]
        flags = {flag: True for flag in _LISTED_FLAGS if getattr(samples, flag)}
        for row, values in enumerate(samples.values.tolist()):
            asset = samples.assets[samples.asset[row]]
            payload_time = samples.time[row]
            time = format_time(samples.arrival[row] if math.isnan(payload_time) else payload_time)
            settings = group.get_asset_settings(asset)
            for signal, value in zip(samples.signals, values, strict=True):
                is_good = not math.isnan(value)
                self._good_sample_count += is_good
                if is_good and samples.categories and settings.is_categorical(signal):
                    value = samples.categories[value]
                sample = {"group": samples.group, "asset": asset or "*", "signal": signal}
                line = {**sample, "value": value, "time": time, "good": is_good, **flags}
                yield int(samples.order[row]), msgspec.json.encode(line) + b"\n"
