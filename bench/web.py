"""The cost of scrapes, the API and the status page while the daemon scores MQTT messages.

python -m bench.web [--assets 10 5000] [--repeats 20]
"""

import argparse
import gzip
import json
import logging
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import yaml
from playwright.sync_api import sync_playwright
from prometheus_client import CollectorRegistry, Gauge, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from bench import servers
from bench.parts import exit_on_interrupt
from bench.traffic import (
    Traffic,
    get_cpu_seconds,
    publish_traffic,
    run_child_process,
    spawn_context,
)
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.load import load_settings
from ocsvm_monitor.daemon import loop
from ocsvm_monitor.daemon.executor import MainThreadExecutor
from ocsvm_monitor.daemon.main import run_daemon
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.ingest.samples import Readings

BASELINE_READINGS = 4000
MESSAGES_PER_SECOND = 500
REQUEST_INTERVAL_SECONDS = (
    0.3  # between two requests; also the interval that is timed as "no request"
)
GROUP = {
    "topic": "plant/{asset}",
    "stale_after": "1h",
    "baseline": {"learn": BASELINE_READINGS, "refit_every": "never"},
}
PATHS = {
    "scrape": "/metrics",
    "API, every asset": "/api/v1/assets",
    "API, a page of a search": "/api/v1/assets?limit=100&search=m",
    "API, one asset": "/api/v1/assets/pumps/m1",
}

opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def create_saved_state(config):
    """Returns one asset's saved state. Every asset loads a copy, which avoids 5,000 fits."""
    engine, now = (
        Engine(load_settings(config), inline_fits=True),
        Timestamp(time.time(), time.monotonic()),
    )
    row_count = BASELINE_READINGS + 100
    values = Traffic().generate_values(np.random.default_rng(0), row_count)
    times = now.wall - np.arange(row_count, 0, -1.0)
    engine.feed_readings(
        [
            Readings(
                "pumps",
                Traffic().signal_names,
                ["first"],
                np.zeros(row_count, np.intp),
                times,
                values,
            )
        ],
        now,
    )
    return {part: engine.dump_part("pumps/first", part) for part in PARTS}


def run_instrumented_daemon(config, asset_count, parts, max_seconds):
    """Runs the daemon with a preloaded fleet, and records its main loop's maximum delays."""
    logging.disable(logging.WARNING)
    score, serve, due_time = loop.MainLoop._score_batch, MainThreadExecutor.run_pending_calls, None

    def timed_score(self):
        nonlocal due_time
        # loaded after start-up, which would exclude the fleet from garbage collection
        if due_time is None:
            for number in range(asset_count):
                self.service.engine.load_asset(f"pumps/m{number}", parts, self.get_timestamp())
        started, cpu = time.monotonic(), time.thread_time()
        result = score(self)
        # The pause is the batch's delay beyond its scheduled time plus its CPU time.
        pause = time.monotonic() - (due_time or started) - (time.thread_time() - cpu)
        max_seconds[0] = max(max_seconds[0], pause)
        due_time = started + loop.BATCH_INTERVAL_SECONDS
        return result

    def timed_serve(self):
        cpu = time.thread_time()
        serve(self)
        max_seconds[1] = max(max_seconds[1], time.thread_time() - cpu)

    loop.MainLoop._score_batch, MainThreadExecutor.run_pending_calls = timed_score, timed_serve
    run_daemon(config)


def run_peer(text, port):
    """Runs prometheus-client's HTTP server, with a preset gauge for each series in `text`."""
    registry, gauges = CollectorRegistry(), {}
    for family in text_string_to_metric_families(text):
        for name, labels, value, *_ in family.samples:
            if name not in gauges:
                gauges[name] = Gauge(name, family.documentation, labels, registry=registry)
            (gauges[name].labels(**labels) if labels else gauges[name]).set(value)
    start_http_server(port, "127.0.0.1", registry)[1].join()


def fetch_compressed(url):
    """Returns the gzip-compressed body, which Prometheus and browsers also request."""
    request = urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})
    with opener_without_proxy.open(request, timeout=servers.DEFAULT_TIMEOUT_SECONDS) as response:
        return response.read()


def measure_action(action, process, repeat_count, max_seconds=None):
    """Returns the median latency, and the server's CPU time and the wall time per repeat."""
    action()
    if max_seconds:
        time.sleep(REQUEST_INTERVAL_SECONDS)
        max_seconds[:] = 0.0, 0.0
    latencies, started, cpu = [], time.monotonic(), get_cpu_seconds(process)
    for repeat in range(repeat_count):
        request_time = time.monotonic()
        action()
        latencies.append(time.monotonic() - request_time)
        # Staggered, so that requests arrive in every phase of the loop iteration.
        time.sleep(REQUEST_INTERVAL_SECONDS + loop.BATCH_INTERVAL_SECONDS * repeat / repeat_count)
    cpu = get_cpu_seconds(process) - cpu
    return (
        statistics.median(latencies),
        cpu / repeat_count,
        (time.monotonic() - started) / repeat_count,
    )


def create_page_actions(page, url):
    def open_page(address, selector):
        page.goto("about:blank")
        page.goto(url + address)
        page.wait_for_selector(selector)

    return {
        "page, the fleet": lambda: open_page("/", "#fleet tbody tr"),
        "page, one asset": lambda: open_page("/#/asset/pumps/m1", ".chart"),
    }


def print_row(asset_count, title, *cells):
    texts = [f"{1000 * cell:.0f}" if isinstance(cell, float) else cell or "" for cell in cells]
    print(f"{asset_count:>6}  {title:<28}", *(f"{text:>9}" for text in texts), flush=True)


def run_benchmark(asset_count, repeat_count, directory, browser):
    max_seconds = spawn_context.Array("d", 2, lock=False)
    with servers.run_mosquitto(directory) as broker:
        config = servers.write_config(
            directory, broker.url, {"pumps": GROUP}, limits={"assets": asset_count}
        )
        url = "http://" + yaml.safe_load(config.read_text())["http"]["listen"]
        with run_child_process(
            run_instrumented_daemon, config, asset_count, create_saved_state(config), max_seconds
        ) as process:
            servers.wait_until(lambda: servers.http_get(f"{url}/-/ready")[0] == 200, 300)
            with publish_traffic(
                broker.port, Traffic(asset_count, rate_hz=MESSAGES_PER_SECOND / asset_count)
            ):

                def is_fleet_scored():
                    time.sleep(1)
                    fleet = json.loads(gzip.decompress(fetch_compressed(f"{url}/api/v1/assets")))[
                        "assets"
                    ]
                    return all(asset["severity"] is not None for asset in fleet)

                servers.wait_until(is_fleet_scored, 300)
                _, cpu, seconds = measure_action(lambda: None, process, repeat_count, max_seconds)
                scoring_cores = cpu / seconds
                print_row(asset_count, "no request", None, None, *max_seconds)
                actions = {
                    name: lambda p=path: fetch_compressed(url + p) for name, path in PATHS.items()
                }
                with browser.new_page() as page:
                    for name, action in (actions | create_page_actions(page, url)).items():
                        latency, cpu, seconds = measure_action(
                            action, process, repeat_count, max_seconds
                        )
                        print_row(
                            asset_count,
                            name,
                            latency,
                            max(0.0, cpu - scoring_cores * seconds),
                            *max_seconds,
                        )
                text = gzip.decompress(fetch_compressed(f"{url}/metrics")).decode()
    port = servers.reserve_port()
    with run_child_process(run_peer, text, port) as process:
        servers.wait_until(lambda: servers.is_listening(port), 300)
        latency, cpu, _ = measure_action(
            lambda: fetch_compressed(f"http://127.0.0.1:{port}/metrics"), process, repeat_count
        )
    print_row(asset_count, "scrape of prometheus-client", latency, cpu)
    print(f"{'':8}({sum(line[0] != '#' for line in text.splitlines()):,} series)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--assets", type=int, nargs="+", default=[10, 5000])
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    print("Milliseconds. wait: the client's median. CPU: the server's, less that of scoring.")
    print("pause: the longest delay of a batch, which other programs on the machine add to.")
    print("snapshot: the most CPU that the scoring thread spent on requests in one iteration.")
    print_row("assets", "work", "wait", "CPU", "pause", "snapshot")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=servers.find_program("chromium"))
        for asset_count in arguments.assets:
            with tempfile.TemporaryDirectory() as directory:
                run_benchmark(asset_count, arguments.repeats, Path(directory), browser)


if __name__ == "__main__":
    with exit_on_interrupt():
        main()
