"""`status`: format the running daemon's API responses for a terminal."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
lazy import json
lazy from difflib import get_close_matches
lazy from http.client import HTTPException
lazy from urllib.error import HTTPError
lazy from urllib.parse import urlencode
lazy from urllib.request import ProxyHandler, build_opener

import click

from ocsvm_monitor.cli.daemon_lookup import load_connection_settings
from ocsvm_monitor.errors import InputError, OperationError
lazy from ocsvm_monitor.config.settings import Http
lazy from ocsvm_monitor.daemon.web.addresses import format_local_url, parse_listen_address
lazy from ocsvm_monitor.ingest.drops import escape_unprintable

type Document = dict[str, Any]

TIMEOUT_SECONDS = 15.0
MAX_SUGGESTIONS = 5
MAX_COLUMN_WIDTH = 48
"""Limits padding, so that one long name does not push the other rows' cells off the screen."""


@click.command()
@click.argument("asset", required=False)
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="The daemon's config, to find its address. Default: the address of the default config.",
)
@click.option("--url", help="The address of the daemon's status page, instead of --config.")
@click.option("--search", help="List only assets with these words in their name or labels.")
@click.option("--limit", type=click.IntRange(min=0), help="List only the worst N.", metavar="N")
@click.option("--json", "as_json", is_flag=True, help="Print what the API answers.")
def status(
    asset: str | None,
    config: Path | None,
    url: str | None,
    search: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show the running daemon's assets, worst first, or one GROUP/ASSET in full."""
    if asset is not None and (search is not None or limit is not None):
        raise click.UsageError("--search and --limit are for the list: leave out ASSET.")
    url = _resolve_url(config, url)
    monitor = _fetch_document(url, "status")
    if asset is None:
        document = _fetch_document(url, "assets", search=search, limit=limit)
        lines = [*_format_monitor(monitor), "", *_format_asset_list(document)]
    else:
        document = _fetch_asset(url, asset)
        lines = list(_format_asset_detail(document))
    if as_json:
        click.echo(json.dumps({**document, "monitor": monitor}, indent=2))
        return
    problems = [f"PROBLEM: {line}" for text in monitor["problems"] for line in text.splitlines()]
    click.echo("\n".join(map(escape_unprintable, [*problems, *[""] * bool(problems), *lines])))


COMMANDS: list[click.Command] = [status]


def _resolve_url(config: Path | None, url: str | None) -> str:
    if url is not None:
        if config is not None:
            raise click.UsageError("Give --config or --url, not both.")
        url = url if "://" in url else f"http://{url}"
        if not url.lower().startswith(("http://", "https://")):
            raise InputError("--url is the status page's address, such as http://127.0.0.1:10883.")
        return url.partition("#")[0].rstrip("/")

    http = load_connection_settings(config, "http").http if config else Http()
    return format_local_url(*parse_listen_address(http.listen))


def _fetch_document(url: str, path: str, **parameters: object) -> Document:
    """Return the API response. For an unknown asset, it contains only `error`."""
    query = {name: value for name, value in parameters.items() if value is not None}
    target = f"{url}/api/v1/{path}?{urlencode(query, errors='surrogatepass')}"
    try:
        try:
            # Ignore proxy settings: an HTTP proxy cannot reach this host's loopback interface.
            response = build_opener(ProxyHandler({})).open(target, timeout=TIMEOUT_SECONDS)
        except HTTPError as http_error:
            response = http_error
        with response:
            body = response.read()
    except (OSError, HTTPException, ValueError) as error:
        raise OperationError(
            f"No answer from {url}: {getattr(error, 'reason', error)}. Is the daemon running?"
            " If it listens elsewhere, pass its --config or --url."
        ) from error
    try:
        document: Document = json.loads(body)
    except ValueError:
        document = {}
    if not isinstance(document, dict) or not {"time", "error"} & document.keys():
        raise OperationError(
            f"What answers at {url} is not the monitor's API (HTTP {response.status})."
        )
    if "error" in document and (path, response.status) != ("asset", 404):
        raise OperationError(escape_unprintable(f"{url} answers: {document['error']}"))
    return document


def _fetch_asset(url: str, name: str) -> Document:
    document = _fetch_document(url, "asset", name=name)
    if "error" not in document:
        return document
    assets = _fetch_document(url, "assets")["assets"]
    matching_names = [asset["name"] for asset in assets if asset["asset"] == name]
    if len(matching_names) == 1:
        return _fetch_document(url, "asset", name=matching_names[0])
    if matching_names:
        raise InputError(
            escape_unprintable(f"{name} is in several groups: {', '.join(matching_names)}.")
        )
    names_by_key = {asset["name"].casefold(): asset["name"] for asset in assets}
    suggestions = get_close_matches(name.casefold(), names_by_key, MAX_SUGGESTIONS, cutoff=0.5)
    hint = f"Did you mean {', '.join(names_by_key[c] for c in suggestions)}?" if suggestions else ""
    raise InputError(
        escape_unprintable(f"{document['error']} {hint or '`status` lists them all.'}")
    )


def _format_monitor(monitor: Document) -> Iterator[str]:
    connection, fits = monitor["connection"], monitor["fits"]
    uptime = _format_duration(monitor["time"] - monitor["started"])
    yield f"ocsvm-monitor {monitor['version']}, running for {uptime}"
    yield f"Broker:   {connection['broker']}, {'' if connection['connected'] else 'not '}connected"
    yield f"Messages: {sum(monitor['received'].values()):,} received"
    yield f"Fits:     {fits['ok']:,} ok, {fits['refused']:,} refused, {fits['failed']:,} failed"
    if fits["last_problem"]:
        yield f"          last failure: {fits['last_problem']}"
    for subscription in monitor["subscriptions"]:
        if not subscription["delivered"]:
            reason = "was refused" if subscription["refused"] else "has never delivered"
            yield f"Silent:   {subscription['filter']} {reason}"
    for drop in monitor["dropped"]:
        group = f" in {drop['group']}" if drop["group"] else ""
        example = ": ".join(filter(None, [drop["topic"], drop["detail"]]))
        example = f", such as {example}" if example else ""
        yield f"Dropped:  {drop['count']:,} {drop['reason']}{group}{example}"
    for damaged_file in monitor["damaged"]:
        yield f"Damaged:  {damaged_file['file']}: {damaged_file['problem']}"


def _format_asset_list(asset_list: Document) -> Iterator[str]:
    counts = {view: f"{count:,}" for view, count in asset_list["counts"].items() if count}
    overlapping = {"alarm": "in alarm", "shelved": "shelved"}
    states = ", ".join(f"{n} {view}" for view, n in counts.items() if view not in overlapping)
    subset_counts = [
        f"{counts[view]} of them {text}" for view, text in overlapping.items() if view in counts
    ]
    total_text = f"{asset_list['total']:,} ({states})" if states else "none yet"
    yield f"Assets:   {', '.join([total_text, *subset_counts])}"
    rows = [
        [
            asset["name"],
            _format_state(asset),
            _format_severity(asset["severity"]),
            _format_activity(asset),
        ]
        for asset in asset_list["assets"]
    ]
    yield from _format_table(["ASSET", "STATE", "SEVERITY", "WHAT IS HAPPENING"], rows)
    if hidden_count := asset_list["matched"] - len(rows):
        yield f"... and {hidden_count:,} more"
    elif asset_list["total"] and not rows:
        yield "No asset matches."


def _format_state(asset: Document) -> str:
    parts = ["ALARM"] if asset["alarms"] else []
    if not parts or asset["state"] != "watching":
        parts.append(asset["state"])
    return ", ".join(parts if asset["shelved_until"] is None else [*parts, "shelved"])


def _format_activity(asset: Document) -> str:
    if asset["alarms"]:
        return " | ".join(
            f"{_format_kind(alarm)}: {_format_causes(alarm)}" for alarm in asset["alarms"]
        )
    is_collecting = asset["state"] == "learning" and asset["progress"] < 1
    caveat = f", but {asset['caveat']}" if asset.get("caveat") else ""
    return _format_progress(asset) + caveat if is_collecting else str(asset["reason"])


def _format_kind(alarm: Document) -> str:
    kind: str = alarm["kind"]
    if not (count := alarm.get("escalations")):  # --url may reach an older daemon
        return kind
    return f"{kind}, escalated {'once' if count == 1 else f'{count:,} times'}"


def _format_causes(alarm: Document) -> str:
    fault, probability = alarm["fault"], alarm["fault_probability"]
    if fault is None:
        return str(alarm["description"])
    classification = (
        f"named {fault}" if alarm["fault_source"] == "operator" else f"looks like {fault}"
    )
    probability_text = "" if probability is None else f", {probability:.0%} likely"
    label = "unknown fault" if fault == "unknown" else classification
    return f"[{label}{probability_text}] {alarm['description']}"


def _format_progress(asset: Document) -> str:
    remaining_seconds = asset["learning_left"]
    remaining = (
        f", about {_format_duration(remaining_seconds)} of running left"
        if remaining_seconds
        else ""
    )
    return f"{int(100 * asset['progress'])}% learned{remaining}"


def _format_asset_detail(asset: Document) -> Iterator[str]:
    siblings = asset["siblings"]
    rank = siblings["severity_rank"] if siblings["scored"] else None
    fields = {
        "State": f"{asset['state']}: {asset['reason']}",
        "Learning": asset["progress"] < 1 and _format_progress(asset),
        "Shelved until": asset["shelved_until"] and _format_time(asset["shelved_until"]),
        "Mode": asset["mode"],
        "Labels": ", ".join(f"{name}={value}" for name, value in asset["labels"].items()),
        "Severity": asset["severity"] is not None and _format_severity(asset["severity"]),
        "Peak severity": ", ".join(
            f"{_format_severity(max(filter(None, trace['severity']), default=0))} in {span}"
            for span, trace in asset["timeline"].items()
        ),
        "Last reading": _format_time(asset["last_reading"]),
        "Last fit": _format_time(asset["last_fit"]),
        "Baseline": f"{asset['baseline_readings']:,} readings",
        "Siblings": siblings["count"]
        and f"{siblings['count']:,}, {siblings['in_alarm']:,} in alarm",
        "Severity rank": rank and f"{rank:,} of {siblings['scored'] + 1:,}",
    }
    yield f"{asset['name']}: {_format_state(asset)}"
    yield from (f"  {f'{name}:':<15}{value}" for name, value in fields.items() if value)
    sibling_ranges = {row["signal"]: row for row in siblings["signals"]}
    yield from _format_table(
        ["SIGNAL", "ACTUAL", "EXPECTED", "SPREAD", "USUAL", "SIBLINGS", "UNIT", "AGE", ""],
        [
            _format_signal_row(signal, sibling_ranges.get(signal["signal"]))
            for signal in asset["signals"]
        ],
    )
    yield from _format_table(
        ["ALARM", "RAISED", "CLEARED", "SIGNALS"],
        [
            [
                _format_kind(alarm),
                _format_time(alarm["start"]),
                _format_time(alarm["end"]),
                _format_causes(alarm),
            ]
            for alarm in [*asset["alarms"], *asset["history"]]
        ],
    )


def _format_signal_row(signal: Document, sibling_range: Document | None) -> list[str]:
    numbers = [
        _format_number(signal[field]) for field in ("actual", "expected", "spread", "typical")
    ]
    return [
        signal["signal"],
        *(numbers if signal["text"] is None else [signal["text"], "-", "-", "-"]),
        " to ".join(
            map(_format_number, sorted({sibling_range["lowest"], sibling_range["highest"]}))
        )
        if sibling_range
        else "-",
        signal["unit"],
        "-" if signal.get("age") is None else _format_duration(signal["age"]),
        f"not watched: {signal['left_out']}" if signal["left_out"] else "",
    ]


def _format_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if not rows:
        return
    lines = [[escape_unprintable(cell) for cell in row] for row in [headings, *rows]]
    widths = [min(MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*lines, strict=True)]
    yield ""
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths, strict=True)).rstrip()


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"


def _format_severity(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if value < 100 else f"{value:.3g}"


def _format_time(epoch: float | None) -> str:
    return "-" if epoch is None else time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(epoch))


def _format_duration(seconds: float) -> str:
    for unit_seconds, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
