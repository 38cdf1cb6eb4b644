"""The JSON documents of /api/v1, the only data source of the status page and `status`."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from ocsvm_monitor.daemon.web import siblings
from ocsvm_monitor.daemon.web.addresses import format_asset_path
from ocsvm_monitor.daemon.web.source import (
    FIT_RESULTS,
    ConnectionStatus,
    DaemonStatus,
    StatusSource,
)
from ocsvm_monitor.engine.views import KINDS, STATES, Alarm, AssetStatus
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.fault_classification.views import to_classified_alarm
from ocsvm_monitor.ingest.drops import DROP_DESCRIPTIONS

type Document = dict[str, Any]

SHOW_FILTERS = ("alarm", "shelved", *STATES)
ASSETS_PER_CHUNK = 250
"""Encoding holds the GIL, so a long list is encoded in chunks."""
SILENT_AFTER_SECONDS = 60.0
"""The uptime after which a filter without any message is reported as a problem."""
DATA_LOSS_REPORT_SECONDS = 300.0
"""How long a reason in DATA_LOSS_MESSAGES is reported as a problem after its last drop."""
DATA_LOSS_MESSAGES = {
    "overload": "The message rate exceeds the scoring capacity, so messages are being shed.",
    "too_many_assets": "New assets are not being watched. Raise limits.assets.",
    "too_many_signals": "Some signals are not being watched. Raise limits.signals_per_asset.",
    "too_many_modes": "Some modes are not being watched. Raise limits.modes_per_asset.",
    "internal_error": "Messages were lost to an internal error. See the monitor's log.",
}

# Assets with active alarms sort first, followed by those that cannot be monitored.
_STATE_ORDER = {"failed": 0, "stale": 1, "watching": 3, "learning": 4, "stopped": 5}
_SHELVED_ORDER = 2


class NotFoundError(Exception):
    pass


def encode_json(document: object) -> bytes:
    """Encodes NaN and infinities as null, and lone surrogates as backslash escapes."""
    try:
        return msgspec.json.encode(document, enc_hook=_convert_numpy_scalar)
    except UnicodeEncodeError:
        return msgspec.json.encode(
            _escape_surrogates(msgspec.to_builtins(document, enc_hook=_convert_numpy_scalar))
        )


def _convert_numpy_scalar(number: Any) -> Any:
    return number.item()


def _escape_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escape_surrogates(key): _escape_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_surrogates(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def create_status_document(status: DaemonStatus, version: str) -> Document:
    now = time.time()
    connection = status.connection
    fits = Counter(dict.fromkeys(FIT_RESULTS, 0))
    for (_, result), count in status.fits.results.items():
        fits[result] += count
    return {
        "time": now,
        "version": version,
        "started": status.started,
        "problems": list(_describe_problems(status, now)),
        "connection": {
            "broker": connection.broker,
            "connected": connection.is_connected,
            "subscribed": connection.is_subscribed,
            "since": connection.since,
            "problem": connection.problem,
            "failures": dict(connection.failures),
        },
        "subscriptions": status.subscriptions,
        "received": {**dict.fromkeys(status.groups, 0), **status.received},
        "dropped": [
            {**asdict(drop), "meaning": DROP_DESCRIPTIONS.get(drop.reason, "")}
            for drop in sorted(status.dropped, key=lambda drop: -drop.count)
            if drop.count
        ],
        "events_dropped": status.events_dropped,
        "fits": {**fits, "last_problem": status.fits.last_problem},
        "save": status.save,
        "reload": status.reload,
        "damaged": status.damaged,
    }


def describe_connection_problem(connection: ConnectionStatus) -> str:
    """Returns "" if the daemon is connected and subscribed."""
    if connection.is_connected and connection.is_subscribed:
        return ""
    prefix = "Not subscribed at" if connection.is_connected else "Not connected to"
    return f"{prefix} {connection.broker or 'the broker'}: {connection.problem or 'trying.'}"


def _describe_problems(status: DaemonStatus, now: float) -> Iterator[str]:
    if problem := describe_connection_problem(status.connection):
        yield problem
    elif now - status.started >= SILENT_AFTER_SECONDS:
        silent_filters = [
            subscription.filter
            for subscription in status.subscriptions
            if not subscription.delivered
        ]
        if silent_filters:
            yield (
                f"Nothing has arrived on {', '.join(silent_filters)}."
                " Check the topic, and that the broker lets this user read it."
            )
    recent_reasons = {
        drop.reason
        for drop in status.dropped
        if drop.time and now - drop.time < DATA_LOSS_REPORT_SECONDS
    }
    yield from (text for reason, text in DATA_LOSS_MESSAGES.items() if reason in recent_reasons)
    if status.save.problem:
        yield f"State is not being saved, so a restart would lose learning: {status.save.problem}"
    if status.reload.problem:
        yield f"The changed config was refused, and the old one runs: {status.reload.problem}"
    if status.damaged:
        yield f"State files that could not be read at start-up: {len(status.damaged)}."


def stream_asset_list(
    assets: Sequence[AssetStatus], parameters: Mapping[str, str]
) -> Iterator[bytes]:
    """Streams the matching assets, worst first. Validates `parameters` before the first chunk."""
    _validate_parameters(parameters)
    offset = int(parameters.get("offset", 0))
    limit = int(parameters.get("limit", len(assets)))
    counts = Counter(dict.fromkeys(SHOW_FILTERS, 0))
    counts.update(show_filter for asset in assets for show_filter in _get_show_filters(asset))
    matched = sorted(_filter_assets(assets, parameters), key=_get_sort_key)
    header = {"time": time.time(), "total": len(assets), "counts": dict(counts)}
    return _encode_chunks({**header, "matched": len(matched)}, matched[offset : offset + limit])


def _validate_parameters(parameters: Mapping[str, str]) -> None:
    for name, value in parameters.items():
        if name not in ("search", "group", "show", "offset", "limit"):
            raise InputError(f"Unknown parameter {name}. Use search, group, show, offset or limit.")
        if name in ("offset", "limit") and not (value.isdecimal() and len(value) < 10):
            raise InputError(f"{name} must be a whole number from 0 to 999999999.")
        if name == "show" and value not in SHOW_FILTERS:
            raise InputError(f"show must be one of {', '.join(SHOW_FILTERS)}.")


def _get_show_filters(asset: AssetStatus) -> Iterator[str]:
    yield asset.state
    if asset.alarms:
        yield "alarm"
    if asset.shelved_until is not None:
        yield "shelved"


def _filter_assets(
    assets: Sequence[AssetStatus], parameters: Mapping[str, str]
) -> Sequence[AssetStatus]:
    if group := parameters.get("group"):
        assets = [asset for asset in assets if asset.group == group]
    if show_filter := parameters.get("show"):
        assets = [asset for asset in assets if show_filter in _get_show_filters(asset)]
    if search_terms := set(parameters.get("search", "").casefold().split()):
        assets = [
            asset
            for asset in assets
            if all(map(_get_search_text(asset).__contains__, search_terms))
        ]
    return assets


def _get_search_text(asset: AssetStatus) -> str:
    labels = [f"{name}={value}" for name, value in asset.labels.items()]
    signals = [cause.signal for alarm in asset.alarms for cause in alarm.causes]
    faults = [to_classified_alarm(alarm).fault or "" for alarm in asset.alarms]
    return " ".join([asset.name, asset.mode or "", *labels, *signals, *faults]).casefold()


def _get_sort_key(asset: AssetStatus) -> tuple[int, float, str, str]:
    order = _STATE_ORDER[asset.state]
    if asset.alarms:
        order = -1 if asset.shelved_until is None else min(order, _SHELVED_ORDER)
    # The last minute's maximum, rounded: by the last reading, healthy rows would keep reordering.
    severity = round(asset.severity_max or asset.severity or 0.0, 1)
    return order, -severity, asset.group, asset.asset


def _encode_chunks(header: Document, assets: Sequence[AssetStatus]) -> Iterator[bytes]:
    yield encode_json(header)[:-1] + b',"assets":['
    for start in range(0, len(assets), ASSETS_PER_CHUNK):
        rows = encode_json(
            [_summarize_asset(asset) for asset in assets[start : start + ASSETS_PER_CHUNK]]
        )
        yield (b"," if start else b"") + rows[1:-1]
    yield b"]}"


def _summarize_asset(asset: AssetStatus) -> Document:
    return {
        "name": asset.name,
        "path": format_asset_path(asset.group, asset.asset),
        **asset._asdict(),
        "labels": dict(asset.labels),
        "alarms": [_convert_alarm(alarm) for alarm in asset.alarms],
        "alarms_total": dict(zip(KINDS, asset.alarms_total, strict=True)),
        "escalations_total": dict(zip(KINDS, asset.escalations_total, strict=True)),
    }


def _convert_alarm(alarm: Alarm) -> Document:
    return {**msgspec.structs.asdict(to_classified_alarm(alarm)), "description": alarm.describe()}


def create_asset_document(source: StatusSource, name: str) -> Document:
    details = source.get_details([name])
    if not details:
        raise NotFoundError(f"There is no asset {name}.")
    detail = details[0]
    return {
        "time": time.time(),
        **_summarize_asset(detail.status),
        "regimes": detail.regimes,
        "baseline_readings": detail.baseline_readings,
        "cycle": detail.cycle,
        "cycle_views": [view._asdict() for view in detail.cycle_views],
        "signals": detail.signals,
        "history": [_convert_alarm(alarm) for alarm in reversed(detail.history)],
        "timeline": {
            span: trace._asdict() for span, trace in source.timeline.get_traces(name).items()
        },
        "siblings": siblings.compare_with_siblings(source, detail),
    }
