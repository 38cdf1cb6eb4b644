"""The daemon on default settings, through a real mosquitto, beside its peers.

CPU time is the user and system time of all threads and child processes.
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import psutil

from bench import peers, servers
from bench.parts import create_parser, print_heading, print_row, run_parts
from bench.traffic import (
    EVENTS_TOPIC,
    Traffic,
    get_cpu_seconds,
    get_rss_megabytes,
    publish_traffic,
    run_child_process,
    scrape_metrics,
    subscribe_to_events,
    sum_metric,
)
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.detection import one_class_svm
from ocsvm_monitor.engine.baseline import buffer, operating_time
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.ingest.samples import Readings, category_code
from ocsvm_monitor.storage.database import StateDatabase
from ocsvm_monitor.storage.tables import Transaction

WARM_UP_SECONDS = 3.0
WARM_UP_READINGS = 12  # per asset, after which its publishing interval is known
WARM_UP_CHANGES = 40  # likewise for report-by-exception, which may at first look periodic
LEARNING_PERIOD_SECONDS = 30.0  # between the readings of a saved fleet's first week
ASSETS_PER_TRANSACTION = 100
SMALL_FLEET_SIZES = 10, 100
MAX_FLEET_MEGABYTES = 500
SCORED_METRIC = "ocsvm_readings_scored_total"


class Cost(NamedTuple):
    cores: float
    messages_per_second: float
    megabytes: float
    fit_count: float = 0

    @property
    def microseconds(self):
        return 1e6 * self.cores / self.messages_per_second


class TemplateAsset:
    """One asset on virtual time. A saved fleet consists of its states at different times."""

    def __init__(self, traffic, **settings):
        groups = {"groups": {"g": traffic.create_group_config(**settings)}}
        self.engine = Engine(Settings.model_validate(groups), inline_fits=True)
        self.traffic, self.rng = traffic, np.random.default_rng(0)
        self.time = time.time() - 30 * operating_time.DAY_SECONDS

    def feed_readings(self, reading_count, period_seconds):
        times = self.time + period_seconds * np.arange(1, reading_count + 1)
        values, recipes = self.traffic.generate_values(self.rng, reading_count), {}
        if self.traffic.has_mixed_types:
            recipes = {category_code(name): name for name in self.traffic.recipes}
            values[:, -1] = np.array(list(recipes))[values[:, -1].astype(int)]
        asset_index, self.time = np.zeros(reading_count, np.intp), times[-1]
        block = Readings(
            "g", self.traffic.signal_names, ["m"], asset_index, times, values, categories=recipes
        )
        self.engine.feed_readings([block], Timestamp(self.time, self.time))
        return self.engine.take_output()

    def run_until_fit(self):
        """Runs until the next fit. Returns (row count, column count, ν) of each solve in it."""
        with patch.object(one_class_svm, "fit_rbf", wraps=one_class_svm.fit_rbf) as solve:
            while not self.feed_readings(100, LEARNING_PERIOD_SECONDS).fits:
                pass
        return [(*call.args[0].shape, call.args[2]) for call in solve.call_args_list]

    def dump_parts(self):
        return {part: self.engine.dump_part("g/m", part) for part in PARTS}


def save_fleet(directory, asset_count, get_parts):
    """Writes a state database. `get_parts` is called once per asset."""
    with closing(StateDatabase(directory)) as state:
        for first in range(0, asset_count, ASSETS_PER_TRANSACTION):
            numbers = range(first, min(first + ASSETS_PER_TRANSACTION, asset_count))
            state.write(Transaction({f"g/m{number}": get_parts() for number in numbers}))


def save_watched_fleet(directory, traffic, refit_every=None):
    """Saves assets with a week of learning and one refit, so that each has two models.

    With `refit_every`, their next refits are spread evenly over that many seconds.
    """
    template = TemplateAsset(traffic, **create_refit_settings(refit_every))
    template.run_until_fit()
    template.run_until_fit()
    parts = template.dump_parts()

    def advance_and_dump():
        template.feed_readings(1, refit_every / traffic.asset_count)
        return template.dump_parts()

    save_fleet(directory, traffic.asset_count, advance_and_dump if refit_every else lambda: parts)


def create_refit_settings(seconds):
    """The group settings for a refit interval of `seconds`; empty for the default."""
    is_default = seconds in (None, operating_time.REFIT_SECONDS)
    return {} if is_default else {"baseline": {"refit_every": f"{seconds:g}s"}}


@contextmanager
def run_monitor_with_models(directory, url, traffic, refit_every=None, name="monitor", **sections):
    """Yields the daemon, connected to the broker and with a model for each asset."""
    save_watched_fleet(directory / f"{name}-state", traffic, refit_every)
    if traffic.asset_count > Settings.model_fields["limits"].default.assets:
        sections["limits"] = {"assets": traffic.asset_count}
    groups = {"g": traffic.create_group_config(**create_refit_settings(refit_every))}
    with run_ready_monitor(
        servers.write_config(directory, url, groups, name, **sections)
    ) as monitor:
        yield monitor


@contextmanager
def run_ready_monitor(config):
    with servers.run_monitor(config) as monitor:
        monitor.wait_until(monitor.is_ready, 600)
        try:
            yield monitor
        finally:
            monitor.kill()  # avoids the time of saving the fleet


def wait_for_warm_up(traffic):
    readings = WARM_UP_CHANGES if traffic.is_changes_only else WARM_UP_READINGS
    time.sleep(max(WARM_UP_SECONDS, readings / traffic.rate_hz))


def measure_process(process, url, counter, seconds):
    """Returns the Cost over `seconds`. The two scrapes of `counter` are outside the CPU timing."""
    request_time, before = time.monotonic(), scrape_metrics(url)
    start, cpu, memory = time.monotonic(), get_cpu_seconds(process), 0
    while (end := time.monotonic()) < start + seconds:
        memory = max(memory, get_rss_megabytes(process))
        time.sleep(0.5)
    cpu, after = get_cpu_seconds(process) - cpu, scrape_metrics(url)
    message_count, fit_count = (
        sum_metric(after, metric) - sum_metric(before, metric)
        for metric in (counter, "ocsvm_fits_total")
    )
    return Cost(
        cpu / (end - start),
        message_count / (end - request_time),
        max(memory, get_rss_megabytes(process)),
        fit_count,
    )


def round_up_to_flush_cycles(traffic, seconds):
    """Rounds `seconds` up to whole baseline buffer cycles, to include each asset's flush."""
    cycle = buffer.choose_depth(traffic.asset_count, traffic.signal_count) / traffic.rate_hz
    return cycle * np.ceil(seconds / cycle)


def measure_monitor(monitor, traffic, seconds):
    wait_for_warm_up(traffic)
    cost = measure_process(psutil.Process(monitor.process.pid), monitor.url, SCORED_METRIC, seconds)
    return cost._replace(
        messages_per_second=cost.messages_per_second * traffic.messages_per_reading
    )


@contextmanager
def run_temporary_broker():
    with (
        tempfile.TemporaryDirectory() as directory,
        servers.run_mosquitto(Path(directory)) as broker,
    ):
        yield Path(directory), broker


def measure_product(traffic, seconds, refit_every=None):
    with (
        run_temporary_broker() as (directory, broker),
        run_monitor_with_models(directory, broker.url, traffic, refit_every) as monitor,
        publish_traffic(broker.port, traffic),
    ):
        return measure_monitor(monitor, traffic, seconds)


def measure_peer(peer, traffic, seconds, refit_every=np.inf):
    solves = refit_every / traffic.asset_count, TemplateAsset(traffic).run_until_fit()
    port = servers.reserve_port()
    with (
        run_temporary_broker() as (_, broker),
        run_child_process(peers.run_peer, peer, traffic, solves, broker.port, port) as process,
    ):
        servers.wait_until(lambda: servers.is_listening(port), 600)
        with publish_traffic(broker.port, traffic):
            time.sleep(WARM_UP_SECONDS)
            cost = measure_process(process, f"http://127.0.0.1:{port}", "handled", seconds)
    # Memory is not comparable: the process has also imported this benchmark.
    return cost._replace(megabytes=None)


COST_HEADINGS = "Messages/s handled", "µs each", "% of a core", "MB"


def format_cost(cost):
    memory = f"{cost.megabytes:,.0f}" if cost.megabytes else ""
    return (
        f"{cost.messages_per_second:,.0f}",
        f"{cost.microseconds:,.1f}",
        f"{100 * cost.cores:.1f}",
        memory,
    )


def format_comparison(cost, monitor_cost, target):
    ratio = cost.microseconds / monitor_cost.microseconds
    return f"{ratio:.2f}x", f"{target:.2g}x {'met' if ratio >= target else 'MISSED'}"


def run_message_benchmark(options):
    """CPU per message: 100 assets x 8 signals at 2,000 messages a second."""
    targets = {
        peers.create_scikit_learn_scorer: 15,
        peers.create_river_scorer: 2,
        peers.create_no_scorer: 1 / 1.5,
    }
    print_heading("QoS", "Sent", "Program", *COST_HEADINGS, "Times ours", "Target")
    for qos in options.qos:
        for burst in options.burst:
            traffic = Traffic(qos=qos, burst_size=burst)
            case = str(qos), "evenly" if burst == 1 else f"{burst} at once"
            monitor_cost = measure_product(
                traffic, round_up_to_flush_cycles(traffic, options.seconds)
            )
            print_row(*case, "ocsvm-monitor", *format_cost(monitor_cost), "", "")
            for peer, target in () if options.alone else targets.items():
                cost = measure_peer(peer, traffic, options.seconds)
                print_row(
                    *case,
                    peers.PEER_NAMES[peer],
                    *format_cost(cost),
                    *format_comparison(cost, monitor_cost, target),
                )


def run_small_fleet_benchmark(options):
    """Low message rates, at which the fixed cost per batch dominates."""
    print_heading("Assets at 1 Hz", "Program", *COST_HEADINGS)
    for asset_count in SMALL_FLEET_SIZES:
        traffic = Traffic(asset_count=asset_count, rate_hz=1)
        print_row(
            str(asset_count),
            "ocsvm-monitor",
            *format_cost(measure_product(traffic, options.seconds)),
        )
        for peer in (
            () if options.alone else (peers.create_scikit_learn_scorer, peers.create_river_scorer)
        ):
            print_row(
                str(asset_count),
                peers.PEER_NAMES[peer],
                *format_cost(measure_peer(peer, traffic, options.seconds)),
            )


def run_fleet_benchmark(options):
    """2,000 assets at 1 Hz. By default one of them is due for a refit every 11 s."""
    print_heading("QoS", "Refit every", "Program", *COST_HEADINGS, "Fits", "Times ours", "Target")
    for qos in options.qos:
        traffic, refit_seconds = Traffic(asset_count=2000, rate_hz=1, qos=qos), options.refit_every
        case, seconds = (str(qos), f"{refit_seconds:g} s"), 3 * options.seconds
        monitor_cost = measure_product(
            traffic, round_up_to_flush_cycles(traffic, seconds), refit_seconds
        )
        outcome = "met" if monitor_cost.megabytes < MAX_FLEET_MEGABYTES else "MISSED"
        memory = f"{MAX_FLEET_MEGABYTES} MB {outcome}"
        print_row(
            *case,
            "ocsvm-monitor",
            *format_cost(monitor_cost),
            f"{monitor_cost.fit_count:.0f}",
            "",
            memory,
        )
        if not options.alone:
            cost = measure_peer(peers.create_scikit_learn_scorer, traffic, seconds, refit_seconds)
            print_row(
                *case,
                peers.PEER_NAMES[peers.create_scikit_learn_scorer],
                *format_cost(cost),
                "",
                *format_comparison(cost, monitor_cost, 10),
            )


def run_latency_benchmark(options):
    """Latency from publishing the reading that raises an alarm to receiving its event.

    2,000 assets at 1 Hz, with three fits and one scrape a second.
    """
    print_heading(
        "QoS", "Sent", "Alarms", "Fits", "Scrapes", "Median, ms", "p99", "Worst", "Target"
    )
    objects = Traffic(asset_count=2000, rate_hz=1, has_timestamps=True, fault_interval_readings=150)
    changes = replace(objects, qos=options.qos[0], is_changes_only=True)
    for traffic in (*(replace(objects, qos=qos) for qos in options.qos), changes):
        latencies, scrape_count, mqtt = [], 0, {"events_topic": EVENTS_TOPIC}
        with ExitStack() as stack:
            directory, broker = stack.enter_context(run_temporary_broker())
            monitor = stack.enter_context(
                run_monitor_with_models(directory, broker.url, traffic, 600, mqtt=mqtt)
            )
            stack.enter_context(publish_traffic(broker.port, traffic))
            wait_for_warm_up(traffic)
            first, end = scrape_metrics(monitor.url), time.monotonic() + 3 * options.seconds
            with record_alarm_latencies(broker, latencies):
                while time.monotonic() < end:
                    time.sleep(1)
                    last, scrape_count = scrape_metrics(monitor.url), scrape_count + 1
        fit_count = sum_metric(last, "ocsvm_fits_total") - sum_metric(first, "ocsvm_fits_total")
        median, p99, worst = 1000 * np.quantile(latencies, [0.5, 0.99, 1])
        case = str(traffic.qos), "only changes" if traffic.is_changes_only else "objects"
        cells = len(latencies), fit_count, scrape_count, median, p99, worst
        print_row(
            *case, *(f"{cell:,.0f}" for cell in cells), f"250 {'met' if p99 <= 250 else 'MISSED'}"
        )


@contextmanager
def record_alarm_latencies(broker, latencies):
    def record_latency(event):
        if event["event"] == "raised" and event["kind"] == "anomaly":
            latencies.append(time.time() - datetime.fromisoformat(event["time"]).timestamp())

    with subscribe_to_events(broker, record_latency, qos=0):
        yield


def run_idle_benchmark(options):
    """The daemon with no messages, and `--help`."""
    print_heading("Work", "Measured", "Target")
    with run_temporary_broker() as (directory, broker):
        config = servers.write_config(directory, broker.url, {"g": Traffic().create_group_config()})
        with run_ready_monitor(config) as monitor:
            process = psutil.Process(monitor.process.pid)
            cost = measure_process(process, monitor.url, SCORED_METRIC, 2 * options.seconds)
    print_row(
        "Idle, scraped", f"{cost.megabytes:.0f} MB, {cost.cores:.2%} of a core", "70 MB, 0.5%"
    )
    help_seconds = measure_start_seconds("-m", "ocsvm_monitor", "--help")
    click_seconds = measure_start_seconds("-c", "import click")
    print_row(
        "--help",
        f"{help_seconds * 1e3:.0f} ms, {help_seconds / click_seconds:.2f}x `import click`",
        "2x",
    )


def measure_start_seconds(*arguments):
    def time_one_start():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return np.median([time_one_start() for _ in range(15)])


def main():
    parser = create_parser(
        __doc__,
        message=run_message_benchmark,
        small=run_small_fleet_benchmark,
        fleet=run_fleet_benchmark,
        latency=run_latency_benchmark,
        idle=run_idle_benchmark,
    )
    parser.add_argument("--seconds", type=float, default=8, help="minimum time per measurement")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument("--qos", type=int, nargs="+", default=[0, 1], help="of the publisher")
    parser.add_argument("--burst", type=int, nargs="+", default=[1], help="messages sent at once")
    parser.add_argument(
        "--refit-every", type=float, default=operating_time.REFIT_SECONDS, metavar="SECONDS"
    )
    run_parts(parser)


if __name__ == "__main__":
    main()
