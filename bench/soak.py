"""Resource leaks: a year on virtual time, and real load with assets that are added and removed.

    python -m bench.soak [year] [load] [--days 365] [--minutes 20]

Each part compares the peak of its last third with that of its middle third, and fails on growth.
"""

import argparse
import gc
import json
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from bench import servers
from bench.traffic import EVENTS_TOPIC, Traffic, publish_traffic, scrape_metrics, sum_metric
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.control.protocol import Request, send_request
from ocsvm_monitor.daemon.state.writer import (
    FULL_SAVE_INTERVAL_SECONDS,
    SAVE_SLOT_COUNT,
    StateWriter,
)
from ocsvm_monitor.daemon.web.timeline import Timeline
from ocsvm_monitor.demo.simulator import Fault, Simulation
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.ingest.samples import Samples
from ocsvm_monitor.storage.database import StateDatabase

HOUR_SECONDS, DAY_SECONDS = 3600, 86400
START_TIME = 1_767_571_200  # Monday, 5 January 2026
MACHINES = ("pump", "fan", "compressor")
PERIOD_SECONDS = 60.0
PRINTED_ROW_COUNT = 12

LOAD = Traffic(asset_count=60, rate_hz=5, qos=1, fault_interval_readings=400, lifetime_seconds=150)
LOAD_SETTINGS = {
    "stale_after": "10s",
    "baseline": {"learn": 300, "refit_every": 1000, "max_readings": 1000},
}
SCRAPE_SECONDS = 5
SCRAPES_PER_RELOAD = 20

# The maximum growth ratios. The allocator and the set of active alarms cause small variations.
MAX_GROWTH_RATIOS = {"MB": 1.03, "Objects": 1.002, "Descriptors": 1, "Threads": 1, "Series": 1.05}
MAX_GROWTH_RATIOS |= {"Assets": 1.05, "Files": 1.05, "State, kB": 1.05}


def measure_resources(process, state_directory):
    sizes = []
    for path in state_directory.rglob("*"):
        try:
            sizes += [path.stat().st_size] * path.is_file()
        except FileNotFoundError:
            continue  # the daemon has just renamed it
    return {
        "MB": process.memory_info().rss / 1e6,
        "Descriptors": process.num_fds(),
        "Threads": process.num_threads(),
        "Files": len(sizes),
        "State, kB": sum(sizes) / 1e3,
    }


def generate_samples(name, simulation, end):
    for chunk in simulation.generate_chunks(end):
        times, order = START_TIME + chunk.time, np.arange(len(chunk.time))
        signals = tuple(simulation.machine.signals)
        yield Samples("g", signals, [name], 0 * order, times, times, order, chunk.values)


def simulate_year(directory, options):
    """Yields the daily resource usage on default settings.

    Each machine has a fault every week. Each day a temporary asset publishes for an hour, and is
    forgotten a week later.
    """
    simulations = {kind: Simulation(kind, PERIOD_SECONDS, seed=0) for kind in MACHINES}
    temporary_asset = Simulation("fan", PERIOD_SECONDS, seed=1)
    settings = Settings.model_validate({"groups": {"g": {"topic": "plant/{asset}"}}})
    engine, timeline, events = Engine(settings, inline_fits=True), Timeline(), Counter()
    with (
        closing(StateDatabase(directory / "state")) as state,
        closing(
            StateWriter(state, engine.list_names, engine.dump_part, lambda: None, 0.0)
        ) as saver,
    ):
        for end in range(HOUR_SECONDS, options.days * DAY_SECONDS + 1, HOUR_SECONDS):
            if (
                end % (7 * DAY_SECONDS) == 2 * DAY_SECONDS + 9 * HOUR_SECONDS
                and end > 14 * DAY_SECONDS
            ):
                for simulation in simulations.values():
                    faulty_signal = simulation.machine.signals[
                        end // DAY_SECONDS % len(simulation.machine.signals)
                    ]
                    simulation.faults = [
                        Fault("offset", faulty_signal, end, 50, end=end + 3 * HOUR_SECONDS)
                    ]
            samples = [
                s for kind in simulations for s in generate_samples(kind, simulations[kind], end)
            ]
            if end % DAY_SECONDS == HOUR_SECONDS:
                samples += generate_samples(
                    f"temporary-{end // DAY_SECONDS}",
                    temporary_asset,
                    temporary_asset.time + HOUR_SECONDS,
                )
            engine.feed_samples(samples, Timestamp(START_TIME + end, end))
            output = engine.take_output()
            for scores in output.scores:
                timeline.add_scores(scores)
                events["Readings"] += len(scores.time)
            for name in output.forgotten_names:
                saver.delete_owner(name)
                timeline.remove_asset(name)
            for name, parts in output.changed_parts.items():
                saver.mark_dirty(name, parts)
            for second in np.arange(
                end - HOUR_SECONDS, end, FULL_SAVE_INTERVAL_SECONDS / SAVE_SLOT_COUNT
            ):
                saver.poll(second)
            saver.write_next_job()
            assert not saver.outcome.problem, saver.outcome.problem
            events.update(
                Fits=len(output.fits),
                Alarms=sum(e.alarm.end is None and e.escalated_at is None for e in output.alarms),
                Forgotten=len(output.forgotten_names),
            )
            if end % DAY_SECONDS == 0:
                gc.collect()
                object_counts = {
                    "Objects": sys.getallocatedblocks(),
                    "Assets": len(engine.list_names()),
                }
                usage = measure_resources(psutil.Process(), state.directory)
                yield {"Day": end // DAY_SECONDS, **usage, **object_counts, **events}


def run_under_load(directory, options):
    """Yields the daemon's resource usage under scrapes, page views, alarms, refits and reloads.

    Each stale asset is removed with `forget`, as an operator would do.
    """
    with servers.run_mosquitto(directory) as broker:
        events = {"events_topic": EVENTS_TOPIC}
        groups = {"g": LOAD.create_group_config(**LOAD_SETTINGS)}
        config = servers.write_config(directory, broker.url, groups, mqtt=events)
        with servers.run_monitor(config) as monitor, publish_traffic(broker.port, LOAD):
            monitor.wait_until(monitor.is_ready)
            process, started, forgotten_count = (
                psutil.Process(monitor.process.pid),
                time.monotonic(),
                0,
            )
            for scrape_number in range(1, round(options.minutes * 60 / SCRAPE_SECONDS) + 1):
                time.sleep(max(0, started + scrape_number * SCRAPE_SECONDS - time.monotonic()))
                usage = measure_resources(process, directory / "monitor-state")
                usage["Descriptors"] -= sum("state" in file.path for file in process.open_files())
                text = scrape_metrics(monitor.url)
                assets = json.loads(monitor.get("/api/v1/assets")[1])["assets"]
                for asset in assets:
                    if asset["state"] == "stale":
                        send_request(
                            directory / "monitor.sock", Request("forget", f"g/{asset['asset']}")
                        )
                        forgotten_count += 1
                assert monitor.get("/api/v1/assets/g/m0")[0] == 200
                if scrape_number % SCRAPES_PER_RELOAD == 0:
                    monitor.process.send_signal(signal.SIGHUP)
                yield {
                    "Second": scrape_number * SCRAPE_SECONDS,
                    **usage,
                    "Series": sum(line[0] != "#" for line in text.splitlines()),
                    "Assets": len(assets),
                    "Messages": sum_metric(text, "ocsvm_messages_received_total"),
                    "Dropped": sum_metric(text, "ocsvm_messages_dropped_total"),
                    "Fits": sum_metric(text, "ocsvm_fits_total"),
                    "Forgotten": forgotten_count,
                }
            assert "Traceback" not in monitor.read_log(), monitor.read_log()


def report_growth(rows, row_count):
    """Prints a sample of the `row_count` rows as they arrive. Returns the columns that grew."""
    table = None
    for index, row in enumerate(rows):
        if table is None:  # preallocated, since a list of rows would itself count as growth
            table = np.full((row_count, len(row)), np.nan)
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        table[index] = list(row.values())
        if (row_count - 1 - index) % max(1, row_count // PRINTED_ROW_COUNT) == 0:
            cells = (f"{value:,.{1 if key == 'MB' else 0}f}" for key, value in row.items())
            print("|", " | ".join(cells), "|", flush=True)
    _, middle, last = (dict(zip(row, p.max(axis=0), strict=True)) for p in np.array_split(table, 3))
    checked_columns = [key for key in row if key in MAX_GROWTH_RATIOS]
    print(
        "\nPeaks:",
        "; ".join(f"{key} {middle[key]:g} then {last[key]:g}" for key in checked_columns),
    )
    return [key for key in checked_columns if last[key] > middle[key] * MAX_GROWTH_RATIOS[key]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="year, load; default: both")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    parts = {
        "year": (simulate_year, options.days),
        "load": (run_under_load, round(options.minutes * 60 / SCRAPE_SECONDS)),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    growing_columns = []
    for name in options.parts or parts:
        print(f"\n## {name}\n")
        part, row_count = parts[name]
        with tempfile.TemporaryDirectory() as directory:
            growing_columns += [
                f"{key} ({name})"
                for key in report_growth(part(Path(directory), options), row_count)
            ]
    if growing_columns:
        sys.exit(f"Growth in: {', '.join(growing_columns)}")
    print("No growth.")


if __name__ == "__main__":
    main()
