"""Every setting, with its default. Durations are in seconds."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from ocsvm_monitor.config import patterns, values
from ocsvm_monitor.config.section import Conflict, KeyPath, Section, merge_overrides
from ocsvm_monitor.config.units import Span as Span
from ocsvm_monitor.config.values import Count, Delay, Name, Names, Period
from ocsvm_monitor.errors import InputError
lazy from ocsvm_monitor.estimators import registry

SignalType = Literal["number", "categorical", "counter", "waveform", "hex", "angle"]
SampleType = Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"]


class Tls(Section):
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None

    def find_conflicts(self) -> Iterator[Conflict]:
        if self.key_file and not self.cert_file:
            yield (), "key_file needs its certificate: add cert_file"


class Mqtt(Section):
    url: values.BrokerUrl = "mqtt://localhost:1883"
    username: Name | None = None
    password_file: Path | None = None
    tls: Tls = Tls()
    client_id: Name | None = None
    events_topic: values.EventsTopic | None = None
    version: Annotated[Literal["3.1.1", "5"], BeforeValidator(str)] = "3.1.1"
    qos: Annotated[Literal[0, 1], BeforeValidator(values.coerce_integer)] = 1
    keepalive: values.Keepalive = 20.0

    def find_conflicts(self) -> Iterator[Conflict]:
        if self.password_file and not self.username:
            yield (), "MQTT sends a password only with a name: add username"
        if self.tls != Tls() and not self.url.lower().startswith(("mqtts:", "wss:")):
            yield ("tls",), "the URL is not encrypted: start it with mqtts:// or wss://"


class Http(Section):
    listen: values.ListenAddress = "127.0.0.1:10883"
    external_url: values.HttpUrl | None = None
    allowed_hosts: values.HostNames = ()


class Limits(Section):
    assets: Count = 5000
    signals_per_asset: Count = 256
    modes_per_asset: Count = 32
    payload_bytes: Count = 262144


_HEX_KEYS = ("bytes", "shift", "signed")
_WAVEFORM_KEYS = ("sample_rate", "encoding", "sample_type")
_CONVERSION_KEYS = ("byte_order", "scale", "offset")


class Signal(Section):
    RESET_ON_OVERRIDE: ClassVar = {"type": (*_HEX_KEYS, *_WAVEFORM_KEYS, *_CONVERSION_KEYS)}

    type: SignalType = "number"
    path: Name | None = None
    column: Name | None = None
    topic: values.Topic | None = None
    unit: str = ""
    role: Literal["watched", "context"] = "watched"
    min_change: Annotated[float, Field(ge=0)] = 0.0
    low: float | None = None
    high: float | None = None
    bytes: values.ByteRange | None = None
    byte_order: Literal["big", "little"] = "big"
    shift: values.Index = 0
    signed: bool = False
    scale: float = 1.0
    offset: float = 0.0
    sample_rate: Annotated[float, Field(ge=1, le=1e9)] | None = None
    encoding: Literal["base64", "hex"] | None = None
    sample_type: SampleType | None = None

    @property
    def has_limit(self) -> bool:
        return self.low is not None or self.high is not None

    def find_conflicts(self) -> Iterator[Conflict]:
        if self.low is not None and self.high is not None and self.low >= self.high:
            yield ("low",), f"low ({self.low:g}) must be below high ({self.high:g}): swap them?"
        if self.type == "categorical":
            yield from self.find_inapplicable_keys(
                ("low", "high", "min_change"), "a type that is a number"
            )
        if self.type == "waveform":
            yield from self.find_inapplicable_keys(
                ("low", "high"), "one of its features, such as NAME.rms"
            )
            yield from self._find_encoding_conflicts()
        else:
            yield from self.find_inapplicable_keys(_WAVEFORM_KEYS, "type: waveform")
        if self.type not in ("hex", "waveform"):
            yield from self.find_inapplicable_keys(_CONVERSION_KEYS, "type: hex or waveform")
        if self.type != "hex":
            yield from self.find_inapplicable_keys(_HEX_KEYS, "type: hex")
        if self.bytes and self.bytes[0] > self.bytes[1]:
            yield ("bytes",), "write the first byte first; byte_order: little reverses them"
        if self.topic and "{signal" in self.topic:
            yield ("topic",), "this topic is for one signal: remove the placeholder for it"

    def _find_encoding_conflicts(self) -> Iterator[Conflict]:
        # No defaults: a block decodes without an error under a wrong type or byte order.
        if not self.encoding:
            yield from self.find_inapplicable_keys(("sample_type", "byte_order"), "encoding")
        elif not self.sample_type:
            yield ("encoding",), "add the block's sample_type, such as int16 or float32"
        elif "int8" not in self.sample_type and "byte_order" not in self.model_fields_set:
            yield ("sample_type",), "add the block's byte_order: little or big"


class Reading(Section):
    RESET_ON_OVERRIDE: ClassVar = {
        "every": ("trigger", "cycle", "above"),
        "trigger": ("every", "aggregate", "cycle", "above"),
        "cycle": ("every", "aggregate", "trigger", "above"),
    }

    every: Period | None = None
    aggregate: values.Statistics | None = None
    trigger: Name | None = None
    cycle: Name | None = None
    above: float | None = None
    detect_cycles: bool = True

    @property
    def is_summarized(self) -> bool:
        """Whether the config makes one reading out of many."""
        return bool(self.cycle or self.aggregate)

    def find_conflicts(self) -> Iterator[Conflict]:
        if self.every and self.trigger:
            yield ("trigger",), "a reading is taken by the clock or by a trigger: keep one of them"
        if self.cycle and (self.every or self.trigger):
            yield ("cycle",), "cycle already says when a reading is taken: remove every or trigger"
        if self.aggregate and not self.every:
            yield ("aggregate",), "say how long each window is: add every, such as every: 10s"
        if self.above is not None and not self.cycle:
            yield ("above",), "name the signal that rises above it: add cycle"


class Running(Section):
    RESET_ON_OVERRIDE: ClassVar = {
        "above": ("equals", "idle_after"),
        "equals": ("above", "idle_after"),
        "idle_after": ("signal", "above", "equals"),
    }

    signal: Name | None = None
    above: float | None = None
    equals: values.TextOrNumber | None = None
    idle_after: Period | None = None
    settle: Delay = 0.0

    def find_conflicts(self) -> Iterator[Conflict]:
        comparison_count = (self.above is not None) + (self.equals is not None)
        if comparison_count == 2:
            yield ("equals",), "above and equals exclude each other: keep one of them"
        elif self.signal and not comparison_count:
            yield (), f"say when {self.signal} means running: add above or equals"
        elif not self.signal and (comparison_count or not self.idle_after):
            yield (), "write signal with above or equals, or else idle_after"


class Mode(Section):
    signal: Name
    learn: values.LearnSpan | None = None
    settle: Delay = 0.0


class Baseline(Section):
    """`learn` and `refit_every` are None where the engine chooses."""

    learn: values.LearnSpan | None = None
    min_readings: Count = 200
    refit_every: values.RefitSpan | None = None
    window: Period = 30 * 86400.0
    max_readings: Annotated[int, Field(ge=100)] = 3200


class Detector(Section):
    """The estimators define the defaults and valid ranges of the `method: plain` options."""

    method: Literal["fences", "plain"] = "fences"
    nu: Annotated[float, Field(gt=0, le=1)] = 0.1
    model: Literal["ocsvm", "aderh"] = "ocsvm"
    anomaly_threshold: float | None = None
    seed: int | None = None
    kernel: str | None = None
    gamma: values.NumberOrKeyword | None = None
    degree: int | None = None
    coef0: float | None = None
    feature_scaling: bool | None = None
    support_vector_tolerance: float | None = None
    objective: str | None = None
    approximation: str | None = None
    components: int | None = None
    members: int | None = None
    rows_per_member: int | None = None

    def get_estimator_options(self) -> dict[str, Any]:
        """The options that `method: plain` passes to `estimators.registry.build`."""
        return self.model_dump(exclude={"method", "model"}, exclude_unset=True, exclude_none=True)

    def get_keys_reset_by(self, key: str) -> Iterable[str]:
        if key == "kernel":
            return "degree", "coef0"
        kept_keys = {"method": {"nu"}, "model": {"method", "anomaly_threshold", "seed"}}
        return self.model_fields_set - kept_keys[key] if key in kept_keys else ()

    def find_conflicts(self) -> Iterator[Conflict]:
        if self.method == "fences":
            pointwise_keys = sorted(self.model_fields_set - {"method", "nu"})
            yield from self.find_inapplicable_keys(pointwise_keys, "method: plain")
            return
        options = self.get_estimator_options()
        if self.model == "ocsvm" and self.kernel != "polynomial":
            yield from self.find_inapplicable_keys(("degree", "coef0"), "kernel: polynomial")
        try:
            registry.build_estimator(self.model, options)
        except registry.OptionError as error:
            yield (error.option,), str(error)


class Alarm(Section):
    margin: Annotated[float, Field(gt=0)] = 2.0
    on_delay: Delay = 0.0
    off_delay: Delay = 0.0


class Asset(Section):
    """Settings that a group defines for all its assets and that each asset may override."""

    labels: dict[values.Label, str] = Field(default_factory=dict)
    signals: dict[Name, Signal] = Field(default_factory=dict)
    reading: Reading = Reading()
    running: Running | None = None
    mode: Mode | None = None
    stale_after: Period | None = None
    baseline: Baseline = Baseline()
    detector: Detector = Detector()
    alarm: Alarm = Alarm()

    def is_categorical(self, signal: str) -> bool:
        """Whether `signal` is declared categorical, is the mode, or is compared with text."""
        running = self.running
        is_compared_with_text = (
            running and running.signal == signal and isinstance(running.equals, str)
        )
        return bool(is_compared_with_text) or self._is_declared_or_mode(signal)

    def _is_declared_or_mode(self, signal: str) -> bool:
        is_declared = signal in self.signals and self.signals[signal].type == "categorical"
        return is_declared or (self.mode is not None and self.mode.signal == signal)

    def get_control_signals(self) -> set[str]:
        """The signals that `reading`, `running` and `mode` use. They are never filtered out."""
        names = (
            self.reading.trigger,
            self.reading.cycle,
            self.running.signal if self.running else None,
            self.mode.signal if self.mode else None,
        )
        return {name for name in names if name}

    @model_validator(mode="after")
    def _normalize_equals(self) -> Self:
        """Convert `running.equals` to text if and only if its signal is categorical."""
        if self.running and self.running.signal and (equals := self.running.equals) is not None:
            if self._is_declared_or_mode(self.running.signal):
                equals = equals if isinstance(equals, str) else str(equals).removesuffix(".0")
            elif equals in ("true", "false"):
                equals = float(equals == "true")  # matches every spelling of a boolean in a payload
            self.__dict__["running"] = self.running.model_copy(update={"equals": equals})
        return self

    def find_conflicts(self) -> Iterator[Conflict]:
        running = self.running
        if running and running.above is not None and self.is_categorical(running.signal or ""):
            yield ("running", "above"), f"{running.signal} is categorical: compare it with equals"
        if (cycle := self.signals.get(self.reading.cycle or "")) and cycle.type == "counter":
            message = (
                "type: counter turns it into a rate, which cannot mark cycles: remove the type"
            )
            yield ("signals", self.reading.cycle or "", "type"), message
        for name in sorted(self.get_control_signals() & self.signals.keys()):
            signal_type = self.signals[name].type
            if signal_type == "waveform" or (
                signal_type == "counter" and self.is_categorical(name)
            ):
                message = (
                    f"a {signal_type} cannot steer reading, running or mode: name another signal"
                )
                yield ("signals", name, "type"), message


class Records(Section):
    """The paths of a message's record list and of the fields of each record."""

    list: Name | None = None
    signal: Name | None = None
    value: Name = "value"
    time: Name | None = None
    quality: Name | None = None
    good: Names = ()

    def find_conflicts(self) -> Iterator[Conflict]:
        if not re.fullmatch(r"[^{}]*|([^{}]+\.)?\{(asset|signal)\}", self.list or ""):
            yield ("list",), "write a path, which may end in {asset} or {signal}"
        if not self.quality:
            yield from self.find_inapplicable_keys(("good",), "quality")


class Sparkplug(Section):
    rebirth: bool = False


def _get_asset_placeholders(topic: str) -> tuple[str, ...]:
    return tuple(
        name for name in patterns.compile_topic_pattern(topic).placeholders if name != "signal"
    )


class Group(Asset):
    topic: values.Topics = ()
    format: Literal["json", "records", "influx", "sparkplug"] = "json"
    time: Name | None = None
    timezone: values.TimeZone | None = None
    value: Name | None = None
    quality: Name | None = None
    asset: Name | None = None
    asset_field: Name | None = None
    name_pattern: values.NamePattern | None = None
    signal_column: Names = ()
    value_column: Names = ()
    quality_column: Names = ()
    good_quality: Names = ()
    records: Records = Records(signal="n", value="v", time="t")
    sparkplug: Sparkplug = Sparkplug()
    only: Names = ()
    ignore: Names = ()
    include: Names = ()
    assets: dict[Name, Asset] = Field(default_factory=dict)
    """Each holds the group's settings with its overrides already merged in."""

    def get_asset_settings(self, asset: str) -> Asset:
        return self.assets.get(asset, self)

    def is_asset_included(self, asset: str) -> bool:
        """Whether `include` matches the asset's full name or its last path segment."""
        names = (asset, asset.rpartition("/")[2])
        return not self.include or any(patterns.matches_any(self.include, name) for name in names)

    def is_signal_selected(self, signal: str) -> bool:
        """Whether `signal` passes the `only` and `ignore` filters."""
        is_included = not self.only or patterns.matches_signal_or_parent(self.only, signal)
        return is_included and not patterns.matches_signal_or_parent(self.ignore, signal)

    @field_validator("assets", mode="before")
    @classmethod
    def _inherit_group_settings(cls, assets: Any, info: ValidationInfo) -> Any:
        if not isinstance(assets, dict):
            return assets
        group_settings = {key: info.data[key] for key in Asset.model_fields if key in info.data}
        return {
            name: merge_overrides(group_settings, overrides or {})
            for name, overrides in assets.items()
        }

    def find_conflicts(self) -> Iterator[Conflict]:
        yield from super().find_conflicts()
        for keys, formats in (
            (("records",), ("records",)),
            (("sparkplug",), ("sparkplug",)),
            (("value", "quality"), ("json",)),
            (("asset_field",), ("json", "records", "influx")),
        ):
            if self.format not in formats:
                yield from self.find_inapplicable_keys(keys, f"format: {' or '.join(formats)}")
        yield from self._find_asset_name_conflicts()
        yield from self._find_unreachable_limits(self, ())
        for name, asset in self.assets.items():
            yield from self._find_unreachable_limits(asset, ("assets", name))
            if not self.is_asset_included(name):
                yield ("assets", name), "include leaves this asset out: add it there, or remove it"
            for signal, group_signal in self.signals.items():
                if (
                    group_signal.topic
                    and asset.signals.get(signal, group_signal).topic != group_signal.topic
                ):
                    message = "the group's topic already feeds this signal: set it per asset only"
                    yield ("assets", name, "signals", signal, "topic"), message

    def _find_unreachable_limits(self, asset: Asset, key_path: KeyPath) -> Iterator[Conflict]:
        for name, signal in asset.signals.items() if self.only or self.ignore else ():
            if (
                not signal.has_limit
                or self.is_signal_selected(name)
                or name in asset.get_control_signals()
            ):
                continue
            if patterns.matches_signal_or_parent(self.ignore, name):
                cause = "ignore leaves it out: to keep only the limit, write role: context instead"
            elif signal.topic or patterns.matches_signal_or_parent(self.only, signal.path or name):
                continue
            else:
                cause = "only leaves it out: add it there"
            yield (*key_path, "signals", name), f"its limit could never alarm, since {cause}"

    def _find_asset_name_conflicts(self) -> Iterator[Conflict]:
        is_asset_in_payload = bool(
            self.asset_field
            or (
                self.name_pattern
                and patterns.compile_name_pattern(self.name_pattern).has_asset_placeholder
            )
            or "{asset}" in (self.records.list or "")
        )
        if self.asset and is_asset_in_payload:
            yield ("asset",), "the payload already names the asset: remove one of the two"
        for index, topic in enumerate(self.topic):
            if self.format == "sparkplug":
                try:
                    patterns.compile_sparkplug_patterns(topic)
                except InputError as error:
                    yield ("topic", index), str(error)
            elif not (
                self.asset
                or is_asset_in_payload
                or patterns.compile_topic_pattern(topic).has_asset_placeholder
            ):
                message = "nothing names the asset: put {asset} in the topic, or set asset"
                yield ("topic", index), f"{message} or asset_field"
        for name, signal in self.signals.items():
            placeholders = _get_asset_placeholders(signal.topic) if signal.topic else ()
            if (
                placeholders
                and self.topic
                and not is_asset_in_payload
                and placeholders not in map(_get_asset_placeholders, self.topic)
            ):
                message = "this would name other assets: use the group's placeholders, or none"
                yield ("signals", name, "topic"), message
        if self.asset and self.topic and all("{asset}" in topic for topic in self.topic):
            yield ("asset",), "the topic already names the asset: to watch only one, use include"


class Settings(Section):
    mqtt: Mqtt = Mqtt()
    http: Http = Http()
    state_dir: Path | None = None
    control_socket: Path | None = None
    limits: Limits = Limits()
    groups: dict[values.GroupName, Group] = Field(default_factory=dict)

    def find_conflicts(self) -> Iterator[Conflict]:
        asset_count = sum(len(group.assets) for group in self.groups.values())
        if asset_count > self.limits.assets:
            yield ("limits", "assets"), f"the groups list {asset_count} assets: raise this limit"
        if self.mqtt.events_topic:
            events_regex = patterns.compile_events_pattern(self.mqtt.events_topic, self.groups)
            for name, group in self.groups.items():
                if any(map(events_regex.fullmatch, group.topic)):
                    message = f"alarms would mix with the readings of {name}: choose another topic"
                    yield ("mqtt", "events_topic"), message
