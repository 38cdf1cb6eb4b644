"""The value types of settings. Each accepts the unconverted string from the YAML file."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from ocsvm_monitor.config import patterns
from ocsvm_monitor.config.units import Span, parse_duration, parse_learn, parse_span
from ocsvm_monitor.errors import InputError

SCHEMES = ("mqtt", "mqtts", "ws", "wss")


def _coerce_seconds(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _coerce_keepalive(value: Any) -> Any:
    # By MQTT convention, a keepalive without a unit is in seconds.
    return value if str(value).isdecimal() else _coerce_seconds(value)


def _create_span_validator(parse: Callable[[str], Span]) -> PlainValidator:
    return PlainValidator(lambda value: value if isinstance(value, Span) else parse(str(value)))


def _create_validator(check: Callable[[str], object]) -> AfterValidator:
    def validate_text(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate_text)


def coerce_integer(value: Any) -> Any:
    return int(value) if str(value).isdecimal() else value


def _coerce_list(value: Any) -> Any:
    if isinstance(value, str) and ", " in value:
        raise InputError(f"a list needs brackets: write [{value}]")
    return (value,) if isinstance(value, str) else value


def _coerce_text_or_number(value: Any) -> str | float:
    if not isinstance(value, str | int | float):
        raise InputError("write one value, such as RUN or 1")
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return float(text) if re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", text) else text


def _coerce_number_or_keyword(value: Any) -> Any:
    try:
        return float(value)
    except TypeError, ValueError:
        return value


def _validate_broker_url(text: str) -> None:
    # Errors never include `text`, because it may contain a password.
    if "@" in text:
        raise InputError("a login does not belong in the URL: use username and password_file")
    try:
        url = urlsplit(text)
        is_valid = url.scheme in SCHEMES and url.hostname and url.port != 0 and " " not in text
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"write SCHEME://HOST:PORT, as in mqtt://localhost:1883, with {', '.join(SCHEMES)}"
        )


def _validate_listen_address(text: str) -> None:
    match = re.fullmatch(r"(?:\[[0-9A-Za-z:.%]+\]|[\w.-]+):(\d{1,5})", text)
    if not match or int(match[1]) > 65535:
        raise InputError(
            f"{text!r} is not HOST:PORT: write 127.0.0.1:10883 for this machine alone, "
            "or 0.0.0.0:10883 for the network"
        )


def _validate_http_url(text: str) -> None:
    if not re.fullmatch(r"https?://[^\s/]\S*", text):
        raise InputError(f"{text!r} is not a web address: start it with http:// or https://")


def _validate_time_zone(text: str) -> None:
    try:
        ZoneInfo(text)
    except KeyError, ValueError, OSError:
        raise InputError(
            f"{text!r} is not a time zone: write one such as Europe/Berlin, America/Chicago or UTC"
        ) from None


def _validate_group_name(text: str) -> None:
    if not text.strip() or set("/+#") & set(text) or not text.isprintable():
        raise InputError(f"{text!r} cannot name a group: use a word without /, + or #")


def _validate_host_name(text: str) -> None:
    if not re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d+)?", text):
        raise InputError(f"{text!r} is not a host name: write one such as edge.example")


def _coerce_byte_range(value: Any) -> Any:
    if isinstance(value, str | int):
        return value, value
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError("write the first and the last byte, counted from 0, as in [0, 1]")
    return value


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_coerce_list)]
Statistics = Annotated[
    tuple[Literal["mean", "min", "max", "std"], ...],
    Field(min_length=1),
    BeforeValidator(_coerce_list),
]
Count = Annotated[int, Field(ge=1)]
Index = Annotated[int, Field(ge=0)]
Delay = Annotated[float, Field(ge=0), BeforeValidator(_coerce_seconds)]
Period = Annotated[float, Field(gt=0), BeforeValidator(_coerce_seconds)]
Keepalive = Annotated[float, Field(ge=1, le=65535), BeforeValidator(_coerce_keepalive)]
LearnSpan = Annotated[Span, _create_span_validator(parse_learn)]
RefitSpan = Annotated[Span, _create_span_validator(parse_span)]
TextOrNumber = Annotated[str | float, PlainValidator(_coerce_text_or_number)]
NumberOrKeyword = Annotated[str | float, PlainValidator(_coerce_number_or_keyword)]
ByteRange = Annotated[tuple[Index, Index], BeforeValidator(_coerce_byte_range)]
Topic = Annotated[str, _create_validator(patterns.compile_topic_pattern)]
Topics = Annotated[tuple[Topic, ...], BeforeValidator(_coerce_list)]
EventsTopic = Annotated[
    str, _create_validator(lambda text: patterns.compile_events_pattern(text, ()))
]
NamePattern = Annotated[str, _create_validator(patterns.compile_name_pattern)]
Label = Annotated[str, _create_validator(patterns.validate_label_name)]
GroupName = Annotated[str, _create_validator(_validate_group_name)]
BrokerUrl = Annotated[str, _create_validator(_validate_broker_url)]
ListenAddress = Annotated[str, _create_validator(_validate_listen_address)]
HostName = Annotated[str, _create_validator(_validate_host_name)]
HostNames = Annotated[tuple[HostName, ...], BeforeValidator(_coerce_list)]
HttpUrl = Annotated[str, _create_validator(_validate_http_url)]
TimeZone = Annotated[str, _create_validator(_validate_time_zone)]
