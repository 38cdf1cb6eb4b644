"""The daemon on other workloads, and on ten times the load, through a real mosquitto.

Start-up with a saved fleet is in `bench.durability`.
"""

import os
import time
from contextlib import ExitStack
from dataclasses import replace

import psutil

from bench import live, servers
from bench.live import (
    COST_HEADINGS,
    SCORED_METRIC,
    format_cost,
    run_monitor_with_models,
    run_temporary_broker,
)
from bench.parts import create_parser, filter_rows, print_heading, print_row, run_parts
from bench.traffic import (
    Traffic,
    get_cpu_seconds,
    get_rss_megabytes,
    publish_flood,
    publish_traffic,
    scrape_metrics,
    sum_metric,
)
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.engine.baseline import operating_time

WORKLOADS = {
    "1 signal": Traffic(signal_count=1),
    "256 signals": Traffic(signal_count=256, rate_hz=1),
    "A category, and 5% of the values missing": Traffic(has_mixed_types=True),
    "One topic per signal": Traffic(asset_count=250, rate_hz=1, is_topic_per_signal=True),
    "Only changes": Traffic(asset_count=1000, rate_hz=2, is_changes_only=True),
    "Only changes, of 32 signals": Traffic(
        asset_count=500, signal_count=32, rate_hz=2, is_changes_only=True
    ),
    "QoS 1": Traffic(qos=1),
    "TLS": Traffic(),
    "QoS 1 over TLS": Traffic(qos=1),
    "One asset at 5 kHz": Traffic(asset_count=1, rate_hz=5000, has_timestamps=True),
}
# Each is run as it is, and with ten times the named field.
SCALED_WORKLOADS = {
    "Assets": (Traffic(asset_count=500, rate_hz=1), "asset_count"),
    "Signals": (Traffic(signal_count=25, rate_hz=1), "signal_count"),
    "Rate": (Traffic(burst_size=10), "rate_hz"),
    "Rate at QoS 1": (Traffic(qos=1, burst_size=10), "rate_hz"),
    "Rate of one asset": (
        Traffic(asset_count=1, rate_hz=5000, has_timestamps=True, burst_size=10),
        "rate_hz",
    ),
    "Assets with a topic per signal": (
        Traffic(asset_count=250, rate_hz=1, is_topic_per_signal=True),
        "asset_count",
    ),
    "Assets that send only changes": (
        Traffic(asset_count=250, rate_hz=2, is_changes_only=True),
        "asset_count",
    ),
}
FLOOD = Traffic(asset_count=100, rate_hz=4000, burst_size=100)


def measure_over_tls(traffic, seconds):
    with run_temporary_broker() as (directory, _):
        servers.create_certificate(directory, "ca")
        servers.create_certificate(directory, "broker", "ca")
        port, files = servers.reserve_port(), {"cert": "broker.pem", "key": "broker.key"}
        listener = [
            f"listener {port} 127.0.0.1",
            *(f"{k}file {directory / files[k]}" for k in files),
        ]
        url, mqtt = f"mqtts://127.0.0.1:{port}", {"tls": {"ca_file": "ca.pem"}}
        with (
            servers.run_mosquitto(directory, "\n".join(listener)) as broker,
            run_monitor_with_models(directory, url, traffic, mqtt=mqtt) as monitor,
            publish_traffic(broker.port, traffic),
        ):
            return live.measure_monitor(monitor, traffic, seconds)


def print_cost_table(rows, options):
    rows = filter_rows(rows, options.only)
    print_heading("Work", "Assets", "Signals", "Messages/s sent", *COST_HEADINGS)
    for name, traffic in rows.items():
        cost = (measure_over_tls if "TLS" in name else live.measure_product)(
            traffic, options.seconds
        )
        sizes = (
            traffic.asset_count,
            traffic.signal_count,
            traffic.readings_per_second * traffic.messages_per_reading,
        )
        print_row(name, *(f"{size:,.0f}" for size in sizes), *format_cost(cost))


def run_workload_benchmark(options):
    """Other numbers of signals, payloads and transports."""
    print_cost_table(WORKLOADS, options)


def run_scaling_benchmark(options):
    """Each workload at one and at ten times its size."""
    rows = {
        f"{name}, x{factor}": replace(traffic, **{field: factor * getattr(traffic, field)})
        for name, (traffic, field) in SCALED_WORKLOADS.items()
        for factor in (1, 10)
    }
    print_cost_table(rows, options)


def run_learning_benchmark(options):
    """A fleet at 1 Hz whose week of learning ends within the same second."""
    print_heading(
        "Assets", "All watching after, s", "CPU s", "Peak MB", "Slowest scrape, s", "Unscored"
    )
    for asset_count in options.learning:
        traffic = Traffic(asset_count=asset_count, rate_hz=1)
        template = live.TemplateAsset(traffic)
        template.feed_readings(
            int(operating_time.LEARN_SECONDS / live.LEARNING_PERIOD_SECONDS),
            live.LEARNING_PERIOD_SECONDS,
        )
        assert not template.engine.get_statuses(Timestamp(0, 0))[0].last_fit
        with run_temporary_broker() as (directory, broker):
            live.save_fleet(directory / "monitor-state", asset_count, template.dump_parts)
            config = servers.write_config(
                directory,
                broker.url,
                {"g": traffic.create_group_config()},
                limits={"assets": asset_count},
            )
            with live.run_ready_monitor(config) as monitor:
                process = psutil.Process(monitor.process.pid)
                start, cpu = time.monotonic(), get_cpu_seconds(process)
                memory = max_scrape_seconds = fit_count = 0
                with publish_traffic(broker.port, traffic):
                    while fit_count < asset_count:
                        time.sleep(1)
                        request_time, memory = (
                            time.monotonic(),
                            max(memory, get_rss_megabytes(process)),
                        )
                        assert request_time < start + 600 + asset_count / 5, monitor.read_log()[
                            -2000:
                        ]
                        fit_count = sum_metric(
                            scrape_metrics(monitor.url), 'ocsvm_fits_total{group="g",result="ok"'
                        )
                        max_scrape_seconds = max(
                            max_scrape_seconds, time.monotonic() - request_time
                        )
                    seconds, cpu = time.monotonic() - start, get_cpu_seconds(process) - cpu
                time.sleep(1)
                text = scrape_metrics(monitor.url)
        # Each asset's first message ends its learning. All later messages must be scored.
        unscored_count = (
            sum_metric(text, "ocsvm_messages_received_total")
            - asset_count
            - sum_metric(text, SCORED_METRIC)
        )
        cells = f"{seconds:.0f}", f"{cpu:.1f}", f"{memory:.0f}", f"{max_scrape_seconds:.2f}"
        print_row(f"{asset_count:,}", *cells, f"{unscored_count:.0f}")


def run_split_benchmark(options):
    """One instance, then two: each has a core, and more messages than it can score."""
    print_heading("Instances", "Readings/s sent", "Scored", "% of a core", "Scored per CPU second")
    cores = sorted(os.sched_getaffinity(0))
    for areas in (["north"], ["north", "south"]):
        with ExitStack() as stack:
            directory, broker = stack.enter_context(run_temporary_broker())
            workloads = [replace(FLOOD, area=area) for area in areas]
            monitors = [
                stack.enter_context(
                    run_monitor_with_models(directory, broker.url, traffic, name=traffic.area)
                )
                for traffic in workloads
            ]
            for number, (monitor, traffic) in enumerate(zip(monitors, workloads, strict=True)):
                os.sched_setaffinity(monitor.process.pid, {cores[number % len(cores)]})
                stack.enter_context(publish_flood(broker.port, traffic))
            costs = [live.measure_monitor(monitor, FLOOD, options.seconds) for monitor in monitors]
        scored_per_second, used_cores = (
            sum(cost.messages_per_second for cost in costs),
            sum(cost.cores for cost in costs),
        )
        cells = (
            len(areas),
            len(areas) * FLOOD.readings_per_second,
            scored_per_second,
            100 * used_cores,
            scored_per_second / used_cores,
        )
        print_row(*(f"{cell:,.0f}" for cell in cells))


def main():
    parser = create_parser(
        __doc__,
        shapes=run_workload_benchmark,
        scale=run_scaling_benchmark,
        learn=run_learning_benchmark,
        split=run_split_benchmark,
    )
    parser.add_argument("--seconds", type=float, default=8, help="time per measurement")
    parser.add_argument("--only", default="", metavar="WORD", help="rows whose name contains it")
    parser.add_argument(
        "--learning", type=int, nargs="+", default=[100, 1000], metavar="ASSETS", help="for `learn`"
    )
    run_parts(parser)


if __name__ == "__main__":
    main()
