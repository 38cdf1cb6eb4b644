"""Validates a proposed group by decoding the sample with the real config parser and decoder."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from ocsvm_monitor.config.load import parse_settings
from ocsvm_monitor.discovery.sampler import MAX_PAYLOAD_BYTES
from ocsvm_monitor.discovery.yaml_writer import format_inline
from ocsvm_monitor.ingest.capture import Message
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.ingest.drops import Drop


@dataclass
class ValidationResult:
    signals_by_asset: dict[str, dict[str, None]]
    """Each value is an ordered set of signal names, in arrival order."""
    drops: list[Drop]

    @property
    def all_signals(self) -> list[str]:
        return list(
            dict.fromkeys(name for names in self.signals_by_asset.values() for name in names)
        )


def validate_group(settings: Mapping[str, Any], messages: Iterable[Message]) -> ValidationResult:
    """Raises InputError if `check` would reject the group, or its format needs an extra."""
    limits = {"payload_bytes": MAX_PAYLOAD_BYTES}
    text = f"limits: {format_inline(limits)}\ngroups:\n  trial: {format_inline(settings)}"
    decoder = Decoder(parse_settings(text, Path("proposal")))
    for message in sorted(messages, key=attrgetter("arrival")):
        decoder.feed_message(*message)
    decoded = decoder.flush_batch()
    signals: dict[str, dict[str, None]] = defaultdict(dict)
    for table in decoded.samples:
        for asset in table.assets if table.signals else ():
            signals[asset].update(dict.fromkeys(table.signals))
    return ValidationResult(dict(signals), [drop for drop in decoded.drops if drop.group])
