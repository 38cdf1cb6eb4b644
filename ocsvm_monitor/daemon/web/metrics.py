"""The declaration of every metric, and the Prometheus text exposition format.

The text is rendered directly, because prometheus-client creates an object per sample, which is
several times slower at the 140,000 series of a large fleet.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from ocsvm_monitor.daemon.web.addresses import format_asset_path
from ocsvm_monitor.daemon.web.labels import format_label, format_user_labels
from ocsvm_monitor.daemon.web.source import FIT_BUCKET_SECONDS, FIT_RESULTS, DaemonStatus
from ocsvm_monitor.engine.views import KINDS, STATES, AssetStatus, Cause
from ocsvm_monitor.fault_classification.views import ClassifiedAlarm, to_classified_alarm

type MetricType = Literal["gauge", "counter", "histogram"]
type Series = Iterable[tuple[str, float | None]]
"""Pairs of the text after the metric name and the value. None and NaN values are omitted."""


class Scrape:
    def __init__(
        self, daemon: DaemonStatus, assets: Sequence[AssetStatus], url: str, version: str
    ) -> None:
        self.daemon = daemon
        self.url = url
        self.version = version
        self.assets = assets
        self.asset_labels = [
            f"{format_label('group', asset.group)},{format_label('asset', asset.asset)}"
            for asset in assets
        ]

    def iter_assets(self) -> Iterator[tuple[str, AssetStatus]]:
        return zip(self.asset_labels, self.assets, strict=True)

    def iter_causes(self) -> Iterator[tuple[str, str, int, Cause]]:
        """Yields (asset labels, kind, rank, cause) for each cause of each active alarm."""
        for asset_labels, asset in self.iter_assets():
            for alarm in asset.alarms:
                for rank, cause in enumerate(alarm.causes, 1):
                    yield asset_labels, alarm.kind, rank, cause


class Metric(NamedTuple):
    name: str
    type: MetricType
    help: str
    collect: Callable[[Scrape], Series]


def render_metrics(scrape: Scrape) -> Iterator[bytes]:
    for name, metric_type, help_text, collect in METRICS:
        lines = [
            f"{name}{labels} {value}\n"
            for labels, value in collect(scrape)
            if value is not None and value == value
        ]
        if lines:
            header = f"# HELP {name} {help_text}\n# TYPE {name} {metric_type}\n"
            yield (header + "".join(lines)).encode()
    yield generate_latest(_PROCESS_REGISTRY)


def _create_asset_collector(
    get_value: Callable[[AssetStatus], float | None],
) -> Callable[[Scrape], Series]:
    return lambda scrape: (
        (f"{{{asset_labels}}}", get_value(asset)) for asset_labels, asset in scrape.iter_assets()
    )


def _create_field_collector(name: str) -> Callable[[Scrape], Series]:
    return _create_asset_collector(attrgetter(name))


def _create_daemon_collector(
    get_value: Callable[[DaemonStatus], int],
) -> Callable[[Scrape], Series]:
    return lambda scrape: [("", int(get_value(scrape.daemon)))]


def _format_labels(**labels: str) -> str:
    return f"{{{','.join(format_label(name, value) for name, value in labels.items())}}}"


def _collect_alarm_active(scrape: Scrape) -> Series:
    for asset_labels, asset in scrape.iter_assets():
        active_kinds = [alarm.kind for alarm in asset.alarms] if asset.alarms else ()
        for kind in KINDS:
            yield f'{{{asset_labels},kind="{kind}"}}', 1 if kind in active_kinds else 0


def _create_kind_collector(field: str) -> Callable[[Scrape], Series]:
    def collect(scrape: Scrape) -> Series:
        for asset_labels, asset in scrape.iter_assets():
            for kind, count in zip(KINDS, getattr(asset, field), strict=True):
                yield f'{{{asset_labels},kind="{kind}"}}', count

    return collect


def _collect_alarm_start(scrape: Scrape) -> Series:
    for asset_labels, asset in scrape.iter_assets():
        for alarm in asset.alarms:
            yield f'{{{asset_labels},kind="{alarm.kind}"}}', alarm.start


def _collect_alarm_causes(scrape: Scrape) -> Series:
    for asset_labels, kind, rank, cause in scrape.iter_causes():
        signal, note = format_label("signal", cause.signal), format_label("note", cause.note)
        yield f'{{{asset_labels},kind="{kind}",{signal},rank="{rank}",{note}}}', 1


def _create_fault_collector(
    get_value: Callable[[ClassifiedAlarm], float | None],
) -> Callable[[Scrape], Series]:
    def collect(scrape: Scrape) -> Series:
        for asset_labels, asset in scrape.iter_assets():
            for alarm in map(to_classified_alarm, asset.alarms):
                if alarm.fault:
                    fault = f'{format_label("fault", alarm.fault)},source="{alarm.fault_source}"'
                    yield f'{{{asset_labels},kind="{alarm.kind}",{fault}}}', get_value(alarm)

    return collect


def _collect_contributions(scrape: Scrape) -> Series:
    # The metric has no `kind` label. If two alarms name one signal, the first in KINDS is used.
    contributions: dict[str, float] = {}
    for asset_labels, _, _, cause in sorted(
        scrape.iter_causes(), key=lambda item: KINDS.index(item[1])
    ):
        contributions.setdefault(
            f"{{{asset_labels},{format_label('signal', cause.signal)}}}", cause.share
        )
    return contributions.items()


def _create_cause_collector(field: str) -> Callable[[Scrape], Series]:
    def collect(scrape: Scrape) -> Series:
        values: dict[str, float] = {}
        for asset_labels, kind, _, cause in scrape.iter_causes():
            signal, unit = format_label("signal", cause.signal), format_label("unit", cause.unit)
            values.setdefault(
                f'{{{asset_labels},kind="{kind}",{signal},{unit}}}', getattr(cause, field)
            )
        return values.items()

    return collect


def _collect_asset_state(scrape: Scrape) -> Series:
    for asset_labels, asset in scrape.iter_assets():
        current = asset.state
        for state in STATES:
            yield f'{{{asset_labels},state="{state}"}}', 1 if state == current else 0


def _collect_asset_info(scrape: Scrape) -> Series:
    for asset_labels, asset in scrape.iter_assets():
        url = format_label(
            "url", f"{scrape.url}/#/asset/{format_asset_path(asset.group, asset.asset)}"
        )
        yield (
            f"{{{asset_labels},{url}{format_user_labels(asset.labels) if asset.labels else ''}}}",
            1,
        )


def _collect_mode_info(scrape: Scrape) -> Series:
    for asset_labels, asset in scrape.iter_assets():
        if asset.mode is not None:
            yield f"{{{asset_labels},{format_label('mode', asset.mode)}}}", 1


def _collect_fit_counts(scrape: Scrape) -> Series:
    counts = {(group, result): 0 for group in scrape.daemon.groups for result in FIT_RESULTS}
    for (group, result), count in {**counts, **scrape.daemon.fits.results}.items():
        yield _format_labels(group=group, result=result), count


def _collect_fit_duration(scrape: Scrape) -> Series:
    fits = scrape.daemon.fits
    for bound, count in zip([*FIT_BUCKET_SECONDS, "+Inf"], fits.bucket_counts, strict=True):
        yield f'_bucket{{le="{bound}"}}', count
    yield "_sum", fits.total_seconds
    yield "_count", fits.bucket_counts[-1]


def _collect_received(scrape: Scrape) -> Series:
    for group, count in {
        **dict.fromkeys(scrape.daemon.groups, 0),
        **scrape.daemon.received,
    }.items():
        yield _format_labels(group=group), count


def _collect_dropped(scrape: Scrape) -> Series:
    for drop in scrape.daemon.dropped:
        yield _format_labels(group=drop.group, reason=drop.reason), drop.count


def _collect_silent_groups(scrape: Scrape) -> Series:
    silent_groups = {
        group
        for subscription in scrape.daemon.subscriptions
        if not subscription.delivered
        for group in subscription.groups
    }
    for group in scrape.daemon.groups:
        yield _format_labels(group=group), int(group in silent_groups)


def _collect_connection_failures(scrape: Scrape) -> Series:
    for cause, count in scrape.daemon.connection.failures.items():
        yield _format_labels(cause=cause), count


METRICS = (
    Metric(
        "ocsvm_alarm_active",
        "gauge",
        "1 while an alarm of this kind is active, shelved or not. Alert on this.",
        _collect_alarm_active,
    ),
    Metric(
        "ocsvm_alarms_total", "counter", "Alarms raised.", _create_kind_collector("alarms_total")
    ),
    Metric(
        "ocsvm_alarm_escalations_total",
        "counter",
        "Escalations of active alarms: a further signal has joined, or a deviation has doubled.",
        _create_kind_collector("escalations_total"),
    ),
    Metric(
        "ocsvm_alarm_start_timestamp_seconds",
        "gauge",
        "When the active alarm was raised.",
        _collect_alarm_start,
    ),
    Metric(
        "ocsvm_alarm_shelved",
        "gauge",
        "1 while an operator has shelved the asset's alarms.",
        _create_asset_collector(lambda asset: 0 if asset.shelved_until is None else 1),
    ),
    Metric(
        "ocsvm_alarm_cause_info",
        "gauge",
        "A signal that an active alarm names. Rank 1 is the top signal.",
        _collect_alarm_causes,
    ),
    Metric(
        "ocsvm_signal_contribution_ratio",
        "gauge",
        "The signal's share in an active alarm.",
        _collect_contributions,
    ),
    Metric(
        "ocsvm_signal_actual",
        "gauge",
        "The value of a signal that an active alarm names.",
        _create_cause_collector("actual"),
    ),
    Metric(
        "ocsvm_signal_expected",
        "gauge",
        "The value that the signal should have, or the limit that it passed.",
        _create_cause_collector("expected"),
    ),
    Metric(
        "ocsvm_fault_info",
        "gauge",
        "The name of the fault behind an active alarm, or unknown.",
        _create_fault_collector(lambda _: 1),
    ),
    Metric(
        "ocsvm_fault_probability_ratio",
        "gauge",
        "How likely that name is right, once the fault has two labelled alarms.",
        _create_fault_collector(attrgetter("fault_probability")),
    ),
    Metric(
        "ocsvm_anomaly_score",
        "gauge",
        "Share of the baseline that looks more normal than the last reading. It is uniform"
        " on healthy data: alert on ocsvm_alarm_active instead.",
        _create_field_collector("score"),
    ),
    Metric(
        "ocsvm_severity",
        "gauge",
        "The last reading's deviation, as a multiple of the alarm level. It has no upper bound.",
        _create_field_collector("severity"),
    ),
    Metric(
        "ocsvm_severity_max",
        "gauge",
        "The highest severity of the last minute.",
        _create_field_collector("severity_max"),
    ),
    Metric(
        "ocsvm_asset_state", "gauge", "1 for the state that the asset is in.", _collect_asset_state
    ),
    Metric("ocsvm_asset_info", "gauge", "The asset's labels, and its page.", _collect_asset_info),
    Metric("ocsvm_mode_info", "gauge", "The asset's current mode.", _collect_mode_info),
    Metric(
        "ocsvm_baseline_progress_ratio",
        "gauge",
        "How much of its baseline the asset has learned.",
        _create_field_collector("progress"),
    ),
    Metric(
        "ocsvm_readings_scored_total",
        "counter",
        "Readings scored.",
        _create_field_collector("scored_total"),
    ),
    Metric(
        "ocsvm_readings_flagged_total",
        "counter",
        "Readings with a severity of 1 or more.",
        _create_field_collector("flagged_total"),
    ),
    Metric(
        "ocsvm_last_reading_timestamp_seconds",
        "gauge",
        "The time of the asset's last reading.",
        _create_field_collector("last_reading"),
    ),
    Metric(
        "ocsvm_last_fit_timestamp_seconds",
        "gauge",
        "When the current model was fitted.",
        _create_field_collector("last_fit"),
    ),
    Metric(
        "ocsvm_support_vectors",
        "gauge",
        "Support vectors in the current model.",
        _create_field_collector("support_vectors"),
    ),
    Metric("ocsvm_fits_total", "counter", "Fits, by how they ended.", _collect_fit_counts),
    Metric("ocsvm_fit_duration_seconds", "histogram", "How long fits took.", _collect_fit_duration),
    Metric(
        "ocsvm_messages_received_total", "counter", "MQTT messages received.", _collect_received
    ),
    Metric(
        "ocsvm_messages_dropped_total",
        "counter",
        "Messages or samples that were not used, by reason.",
        _collect_dropped,
    ),
    Metric(
        "ocsvm_subscription_silent",
        "gauge",
        "1 while one of the group's topic filters has delivered nothing since the start.",
        _collect_silent_groups,
    ),
    Metric(
        "ocsvm_mqtt_connected",
        "gauge",
        "1 while connected to the broker.",
        _create_daemon_collector(attrgetter("connection.is_connected")),
    ),
    Metric(
        "ocsvm_mqtt_subscribed",
        "gauge",
        "1 while the broker has granted every topic filter.",
        _create_daemon_collector(attrgetter("connection.is_subscribed")),
    ),
    Metric(
        "ocsvm_mqtt_connection_failures_total",
        "counter",
        "Failed attempts and lost connections, by cause.",
        _collect_connection_failures,
    ),
    Metric(
        "ocsvm_events_dropped_total",
        "counter",
        "Alarm events discarded because the publish queue was full.",
        _create_daemon_collector(attrgetter("events_dropped")),
    ),
    Metric(
        "ocsvm_config_last_reload_successful",
        "gauge",
        "0 if the last reload was refused, so that the config before it still runs.",
        _create_daemon_collector(lambda daemon: not daemon.reload.problem),
    ),
    Metric(
        "ocsvm_state_last_save_successful",
        "gauge",
        "0 while state cannot be saved.",
        _create_daemon_collector(lambda daemon: not daemon.save.problem),
    ),
    Metric(
        "ocsvm_state_damaged_files",
        "gauge",
        "State files that could not be read at start-up.",
        _create_daemon_collector(lambda daemon: len(daemon.damaged)),
    ),
    Metric(
        "ocsvm_build_info",
        "gauge",
        "The monitor's version, and its status page.",
        lambda scrape: [(_format_labels(version=scrape.version, url=f"{scrape.url}/"), 1)],
    ),
)

_PROCESS_REGISTRY = CollectorRegistry()
ProcessCollector(registry=_PROCESS_REGISTRY)
