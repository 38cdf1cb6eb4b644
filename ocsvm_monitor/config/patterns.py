"""The three pattern syntaxes: topics, record names, and the globs of include, only and ignore."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from ocsvm_monitor.errors import InputError

SPARKPLUG_NAMESPACE = "spBv1.0"
SPARKPLUG_CERTIFICATE_PREFIX = "$sparkplug/certificates/"
"""A Sparkplug-aware broker retains each birth under this prefix and its original topic."""
MULTI_LEVEL_SIGNAL = "{signal...}"

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


@dataclass(frozen=True)
class Pattern:
    """Matches a topic or a record name, and extracts the placeholder values."""

    regex: re.Pattern[str]
    placeholders: tuple[str, ...]

    def match(self, text: str) -> dict[str, str] | None:
        match = self.regex.fullmatch(text)
        return None if match is None else match.groupdict()

    @property
    def has_asset_placeholder(self) -> bool:
        return any(name != "signal" for name in self.placeholders)


@dataclass(frozen=True)
class TopicPattern(Pattern):
    filter: str
    """The MQTT topic filter to subscribe to."""


def validate_label_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name.startswith("__"):
        raise InputError(
            f"{name!r} cannot be a Prometheus label: use a to z, digits and _, "
            "and start with a letter"
        )
    if name in ("group", "asset"):
        raise InputError(
            f"every series already has the label {name!r}: choose another, such as {name}_name"
        )
    return name


def _parse_placeholders(text: str) -> tuple[str, ...]:
    if set("{}") & set(_PLACEHOLDER.sub("", text)):
        raise InputError(f"{text!r} has a brace without its partner: write {{asset}}")
    if MULTI_LEVEL_SIGNAL in text and not text.endswith(MULTI_LEVEL_SIGNAL):
        raise InputError(f"{MULTI_LEVEL_SIGNAL} takes the rest: put it last, or write {{signal}}")
    names = _PLACEHOLDER.findall(text.replace(MULTI_LEVEL_SIGNAL, "{signal}"))
    for name in names:
        if name.endswith("..."):
            raise InputError(
                f"only {MULTI_LEVEL_SIGNAL} can take the rest: write {{{name.rstrip('.')}}}"
            )
        if name in ("asset", "signal"):
            continue
        if name.strip().lower() in ("asset", "signal"):
            raise InputError(f"write {{{name.strip().lower()}}} in place of {{{name}}}")
        validate_label_name(name)
    if len(set(names)) < len(names):
        raise InputError(f"{text!r} uses a placeholder twice: give each its own name")
    return tuple(names)


def compile_topic_pattern(text: str) -> TopicPattern:
    """`{name}` and `+` match one level; `{signal...}` and `#` match all remaining levels."""
    if text.startswith(("$share/", "$queue/")):
        raise InputError(
            "a shared subscription would split one asset's readings between instances: "
            "remove the prefix, and give each instance its own topics"
        )
    if not text or not text.isprintable():
        raise InputError(f"{text!r} is not a topic: write one such as plant/{{asset}}/telemetry")
    names = _parse_placeholders(text)
    levels = text.split("/")
    # In MQTT a leading wildcard does not match topics that start with $, such as $SYS.
    regex = "" if text.startswith("$") else r"(?!\$)"
    wildcards = []
    for level_number, level in enumerate(levels, 1):
        slash = "/" if level_number > 1 else ""
        if level == "#" and level_number == len(levels):
            part, wildcard = f"(?:{slash}.*)?", "#"
        elif level == MULTI_LEVEL_SIGNAL:
            part, wildcard = f"{slash}(?P<signal>.+)", "#"
        elif level == "+":
            part, wildcard = f"{slash}[^/]*", "+"
        elif _PLACEHOLDER.fullmatch(level):
            part, wildcard = f"{slash}(?P<{level[1:-1]}>[^/]+)", "+"
        elif level == "*":
            raise InputError("* is no wildcard in MQTT: write + for one level, or # for the rest")
        elif set("#+{") & set(level):
            raise InputError(
                f"{level!r} cannot stand there: + and placeholders fill a whole level between "
                "slashes, and # the whole last one"
            )
        else:
            part, wildcard = slash + re.escape(level), level
        regex += part
        wildcards.append(wildcard)
    return TopicPattern(re.compile(regex, re.DOTALL), names, "/".join(wildcards))


def compile_sparkplug_patterns(text: str) -> tuple[TopicPattern, TopicPattern]:
    """Patterns for the topics of a group's assets, and for all topics of their edge nodes.

    The message type is always a wildcard, because data messages cannot be decoded without births. A
    node has one sequence number for all its devices, so detecting gaps requires a subscription to
    all of them.
    """
    levels = text.split("/")
    if levels[-1] == "#" and 1 < len(levels) < 5:
        levels = [*levels[:-1], *["+"] * (5 - len(levels)), "#"]
    if levels[0] != SPARKPLUG_NAMESPACE or len(levels) not in (4, 5) or "{signal" in text:
        raise InputError(
            f"a Sparkplug topic is {SPARKPLUG_NAMESPACE}/GROUP/+/NODE/DEVICE, and its metrics "
            f"name the signals: write one such as {SPARKPLUG_NAMESPACE}/plant/+/{{node}}/{{asset}}"
        )
    levels[2] = "+"
    return compile_topic_pattern("/".join(levels)), compile_topic_pattern(
        "/".join([*levels[:4], "#"])
    )


def compile_name_pattern(text: str) -> Pattern:
    """A placeholder matches up to the character that follows it; the last one takes the rest."""
    names = _parse_placeholders(text)
    if "signal" not in names:
        raise InputError(f"nothing in {text!r} names the signal: add {MULTI_LEVEL_SIGNAL}")
    first, *following = _PLACEHOLDER.split(text)[::2]
    if not all(following[:-1]):
        raise InputError(f"two placeholders touch in {text!r}: put their separator between them")
    regex = re.escape(first)
    for name, literal in zip(names, following, strict=True):
        regex += f"(?P<{name}>[^{re.escape(literal[0])}]+)" if literal else f"(?P<{name}>.+)"
        regex += re.escape(literal)
    return Pattern(re.compile(regex, re.DOTALL), names)


def compile_events_pattern(text: str, groups: Iterable[str]) -> re.Pattern[str]:
    """Matches the topics on which these groups' alarms are published."""
    if not text or not text.isprintable() or text.startswith("$") or set("+#") & set(text):
        raise InputError("nothing can be published there: write a topic without +, # or a first $")
    if set("{}") & set(text.replace("{group}", "").replace("{asset}", "")):
        raise InputError("only {group} and {asset} can be filled in: remove the other braces")
    regex = re.escape(text).replace(re.escape("{asset}"), ".+")
    any_group = "|".join(map(re.escape, groups))
    return re.compile(regex.replace(re.escape("{group}"), f"(?:{any_group})"), re.DOTALL)


@lru_cache(maxsize=1024)
def _compile_globs(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # Brackets are common in tag names, so they match literally.
    return re.compile(
        "|".join(fnmatch.translate(pattern.replace("[", "[[]")) for pattern in patterns)
    )


def matches_any(patterns: tuple[str, ...], name: str) -> bool:
    """Whether a pattern matches the whole name. `*` is any text and `?` any one character."""
    return bool(patterns) and _compile_globs(patterns).match(name) is not None


def matches_signal_or_parent(patterns: tuple[str, ...], signal: str) -> bool:
    """Whether a pattern matches `signal` or a parent object: `motor` matches `motor.temp`."""
    while signal and not matches_any(patterns, signal):
        signal = signal.rpartition(".")[0]
    return bool(signal)
