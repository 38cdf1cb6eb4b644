"""Drop reasons and counts, for messages or parts of messages that produced no sample."""

from dataclasses import dataclass, replace

MAX_DETAIL_LENGTH = 400  # characters

DROP_DESCRIPTIONS = {
    "unmatched_topic": "no group's topic matches",
    "too_large": "the payload, the topic or a name is past its limit",
    "too_deep": "the payload is nested past the limit",
    "malformed": "the payload is not in the group's format",
    "no_asset": "the payload does not name its asset where the config says",
    "no_signal": "a value has no name, or one that name_pattern does not match",
    "no_value": "no value is a number of good quality",
    "filtered": "include, only or ignore leaves everything out",
    "bad_time": "the time is absent or unreadable, so the values count at their arrival",
    "long_list": "a long list is not declared as a waveform",
    "conflict": "another topic or series already feeds this signal",
    "no_birth": "Sparkplug data came without the birth that explains it",
    "sequence_gap": "Sparkplug messages were lost before this one",
}
REASONS = tuple(DROP_DESCRIPTIONS)
NO_BIRTH_REASON = (
    "its data cannot be decoded, because its Sparkplug birth message was missed: "
    "set sparkplug.rebirth to true, or restart the edge node"
)


class PayloadError(Exception):
    """Raised if the rest of a message cannot be decoded. `reason` is one of REASONS."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True, slots=True)
class Drop:
    group: str
    """Empty if the topic matches no group."""
    reason: str
    count: int
    topic: str
    """`topic` and `detail` are those of the first drop counted."""
    detail: str


class DropCounter:
    """Counts drops by group and reason, and stores the first example of each."""

    def __init__(self) -> None:
        self._examples: dict[tuple[str, str], Drop] = {}
        self._counts: dict[tuple[str, str], int] = {}

    def add(self, group: str, reason: str, topic: str, detail: str, count: int = 1) -> None:
        key = group, reason
        if key not in self._counts:
            topic = escape_unprintable(topic[:MAX_DETAIL_LENGTH])
            detail = escape_unprintable(detail[:MAX_DETAIL_LENGTH])
            self._examples[key] = Drop(group, reason, 0, topic, detail)
        self._counts[key] = self._counts.get(key, 0) + count

    def flush_drops(self) -> list[Drop]:
        drops = [replace(self._examples[key], count=count) for key, count in self._counts.items()]
        self._counts.clear()
        return drops


def escape_unprintable(text: str) -> str:
    """Escapes control characters, so that text from a device is safe in logs and terminals."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
