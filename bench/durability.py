"""Durability: kill -9, bytes written per day, start-up with a large fleet, and overload.

python -m bench.durability [kills] [writes] [start] [overload]
"""

import argparse
import json
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil

from bench import servers
from bench.live import save_fleet
from bench.parts import exit_on_interrupt
from bench.traffic import connect_client
from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.state.backups import BackupScheduler
from ocsvm_monitor.daemon.state.writer import (
    FULL_SAVE_INTERVAL_SECONDS,
    SAVE_SLOT_COUNT,
    StateWriter,
)
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.ingest.samples import Readings
from ocsvm_monitor.storage.database import StateDatabase

SIGNALS = tuple(f"s{number}" for number in range(8))
TOPIC = "plant/{asset}"
EPOCH = 1.7e9
DAY_SECONDS = 86400
MAX_SAVE_DELAY_SECONDS = 1.0  # state that was visible this long before a kill must survive it


def generate_values(rng, row_count):
    load = rng.normal(size=(row_count, 1))
    return 50 + load * np.linspace(0, 3, len(SIGNALS)) + rng.normal(size=(row_count, len(SIGNALS)))


@contextmanager
def publish_in_thread(broker, asset_names, rate_hz, faulty=()):
    """Publishes a reading per asset at `rate_hz`. The caller may mutate `faulty` meanwhile."""
    stop_event, rng = threading.Event(), np.random.default_rng(0)

    def publish_readings():
        while not stop_event.wait(1 / rate_hz):
            for asset, row in zip(asset_names, generate_values(rng, len(asset_names)), strict=True):
                row[0] += 40 * (asset in faulty)
                body = dict(zip(SIGNALS, row.round(3).tolist(), strict=True), ts=time.time())
                client.publish(TOPIC.format(asset=asset), json.dumps(body))

    with connect_client(broker) as client:
        thread = threading.Thread(target=publish_readings)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def get_values_by_asset(samples, name, **labels):
    return {
        sample.labels["asset"]: sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    }


@dataclass
class KillResults:
    losses: list = field(default_factory=list)
    seconds_to_score: list = field(default_factory=list)
    models_checked: int = 0
    alarms_checked: int = 0


def kill_repeatedly(directory, kill_count, asset_count):
    """Kills and restarts the daemon, and records each model or alarm that is lost.

    A third of the assets have an active alarm. The others refit constantly, so that saves are
    always in progress.
    """
    names = [f"m{number}" for number in range(asset_count)]
    group = {"topic": TOPIC, "time": "ts", "baseline": {"learn": 300, "refit_every": 100}}
    outcome, faulty, rng = KillResults(), set(), random.Random(0)
    fit_metric, alarm_metric = (
        "ocsvm_last_fit_timestamp_seconds",
        "ocsvm_alarm_start_timestamp_seconds",
    )
    with (
        servers.run_mosquitto(directory) as broker,
        servers.run_monitor(servers.write_config(directory, broker.url, {"g": group})) as monitor,
        publish_in_thread(broker, names, 100, faulty),
    ):

        def is_scoring():
            return (
                len(get_values_by_asset(monitor.scrape_metrics(), "ocsvm_severity")) == asset_count
            )

        monitor.wait_until(is_scoring)
        faulty.update(names[::3])
        monitor.wait_until(
            lambda: (
                faulty
                <= get_values_by_asset(
                    monitor.scrape_metrics(), alarm_metric, kind="anomaly"
                ).keys()
            )
        )
        for kill_index in range(kill_count):
            time.sleep(rng.uniform(0, 1))
            before = monitor.scrape_metrics()
            time.sleep(MAX_SAVE_DELAY_SECONDS)
            monitor.kill()
            started = time.monotonic()
            monitor.start()
            after = monitor.scrape_metrics()
            for asset, fit_time in get_values_by_asset(before, fit_metric).items():
                outcome.models_checked += 1
                if get_values_by_asset(after, fit_metric).get(asset, 0) < fit_time:
                    outcome.losses.append(f"kill {kill_index}: the model of {asset}")
            for asset in faulty:
                outcome.alarms_checked += 1
                starts = [
                    get_values_by_asset(sample, alarm_metric, kind="anomaly").get(asset)
                    for sample in (before, after)
                ]
                if starts[0] is None or starts[0] != starts[1]:
                    outcome.losses.append(f"kill {kill_index}: the alarm of {asset}, {starts}")
            if monitor.get_value("ocsvm_state_damaged_files"):
                log_line = monitor.read_log().rpartition("The state in")[2].splitlines()[0]
                outcome.losses.append(f"kill {kill_index}:{log_line}")
            monitor.wait_until(is_scoring)
            outcome.seconds_to_score.append(time.monotonic() - started)
    return outcome


def simulate_readings(engine, asset_count, seconds, step_seconds=60, period_seconds=1):
    """Feeds a reading every `period` seconds of virtual time. Yields the time after each step."""
    rng, names = np.random.default_rng(0), [f"m{number}" for number in range(asset_count)]
    for second in range(0, seconds, step_seconds):
        times = np.repeat(EPOCH + second + np.arange(0, step_seconds, period_seconds), asset_count)
        asset_index = np.tile(np.arange(asset_count), step_seconds // period_seconds)
        readings = Readings(
            "g", SIGNALS, names, asset_index, times, generate_values(rng, len(asset_index))
        )
        now = Timestamp(times[-1], float(second + step_seconds))
        engine.feed_readings([readings], now)
        yield now


def create_engine(**group):
    settings = Settings.model_validate({"groups": {"g": {"topic": TOPIC, **group}}})
    return Engine(settings, inline_fits=True)


def measure_daily_writes(directory, asset_count, day_count, period_seconds):
    """Returns the bytes written per day, as counted by the kernel: database, log and backup.

    Uses default settings and virtual time. One asset is simulated and saved under `asset_count`
    names. Each name's fits and alarms are a separate transaction, as in an unsynchronised fleet.
    """
    engine, process, daily_bytes = create_engine(), psutil.Process(), []
    names, step_seconds = [f"g/copy{number}" for number in range(asset_count)], 600
    dump = cache(partial(engine.dump_part, "g/m0"))
    with (
        closing(StateDatabase(directory / "state")) as state,
        closing(
            StateWriter(state, names.copy, lambda _, part: dump(part), lambda: None, 0.0)
        ) as saver,
        closing(BackupScheduler(state, 0.0)) as backups,
    ):
        before = process.io_counters().write_bytes
        for now in simulate_readings(
            engine, 1, day_count * DAY_SECONDS, step_seconds, period_seconds
        ):
            dump.cache_clear()
            for parts, name in product(engine.take_output().changed_parts.values(), names):
                saver.mark_dirty(name, parts)
                saver.write_next_job()
            for second in np.arange(
                now.monotonic - step_seconds,
                now.monotonic,
                FULL_SAVE_INTERVAL_SECONDS / SAVE_SLOT_COUNT,
            ):
                saver.poll(second)
                saver.write_next_job()
                backups.poll(second)
                backups.wait_for_backup()
            assert not saver.outcome.problem, saver.outcome.problem
            if now.monotonic % DAY_SECONDS == 0:
                daily_bytes.append(process.io_counters().write_bytes - before)
                before += daily_bytes[-1]
    return daily_bytes


def measure_start_up(directory, asset_count):
    """Prints the start-up time with `asset_count` saved assets, and the shutdown time."""
    baseline = {"learn": "6h"}
    engine = create_engine(baseline=baseline)
    for _ in simulate_readings(engine, 1, 7 * 3600):
        engine.take_output()
    parts = {part: engine.dump_part("g/m0", part) for part in PARTS}
    save_fleet(directory / "monitor-state", asset_count, lambda: parts)
    with servers.run_mosquitto(directory) as broker:
        groups = {"g": {"topic": TOPIC, "baseline": baseline}}
        config = servers.write_config(directory, broker.url, groups, limits={"assets": asset_count})
        started = time.monotonic()
        with servers.run_monitor(config) as monitor:
            monitor.wait_until(monitor.is_ready, 600)
            ready_seconds = time.monotonic() - started
            process = psutil.Process(monitor.process.pid)
            cpu, memory = sum(process.cpu_times()[:2]), process.memory_info().rss
            assert (
                len(get_values_by_asset(monitor.scrape_metrics(), "ocsvm_support_vectors"))
                == asset_count
            )
            started = time.monotonic()
            monitor.process.terminate()
            assert monitor.process.wait() == 0
    print(
        f"start: {asset_count} assets of {sum(map(len, parts.values())) / 1e3:.0f} kB ready in "
        f"{ready_seconds:.1f} s ({cpu:.1f} s of CPU), {memory / 1e6:.0f} MB; "
        f"stopped in {time.monotonic() - started:.1f} s"
    )


def measure_overload(directory, seconds):
    """One asset with 250 signals overloads the daemon via mosquitto_pub, beside 20 slow assets."""
    rng = np.random.default_rng(0)
    lines = [{f"s{n}": v for n, v in enumerate(rng.normal(size=250).round(2))} for _ in range(999)]
    block = "".join(json.dumps(line) + "\n" for line in lines).encode()
    names = [f"m{number}" for number in range(20)]
    groups = {"g": {"topic": TOPIC, "ignore": ["ts"], "baseline": {"learn": 300}}}
    with (
        servers.run_mosquitto(directory) as broker,
        servers.run_monitor(servers.write_config(directory, broker.url, groups)) as monitor,
    ):
        monitor.wait_until(monitor.is_ready)
        with publish_in_thread(broker, names, 50):
            monitor.wait_until(
                lambda: len(get_values_by_asset(monitor.scrape_metrics(), "ocsvm_severity")) == 20
            )
        command = [servers.find_program("mosquitto_pub"), "-L", f"{broker.url}/plant/flood", "-l"]
        process, previous_totals = psutil.Process(monitor.process.pid), Counter()
        with (
            publish_in_thread(broker, names, 5),
            subprocess.Popen(command, stdin=subprocess.PIPE) as flood,
        ):
            started = last_scrape_time = time.monotonic()
            while (now := time.monotonic()) < started + seconds:
                flood.stdin.write(block)
                flood.stdin.flush()
                time.sleep(0.012)
                if now < last_scrape_time + 5:
                    continue
                samples = monitor.scrape_metrics()
                totals = Counter()
                for sample in samples:
                    if (
                        sample.name == "ocsvm_readings_scored_total"
                        and sample.labels["asset"] != "flood"
                    ):
                        totals["quiet"] += sample.value
                    totals["received"] += sample.value * (
                        sample.name == "ocsvm_messages_received_total"
                    )
                    totals["shed"] += sample.value * (sample.labels.get("reason") == "overload")
                rates = {
                    key: (totals[key] - previous_totals[key]) / (now - last_scrape_time)
                    for key in totals
                }
                is_first, previous_totals, last_scrape_time = not previous_totals, totals, now
                if is_first:  # its totals include the learning phase
                    continue
                print(
                    f"overload: {rates['received']:6.0f} messages/s, {rates['shed']:6.0f} shed; "
                    f"{rates['quiet']:4.0f} of 100 quiet readings/s scored; "
                    f"{process.memory_info().rss / 1e6:.0f} MB; "
                    f"scrape {time.monotonic() - now:.2f} s"
                )
            flood.kill()
        if "being dropped" in broker.read_log():
            print("overload: the broker dropped messages too, before the monitor could read them")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["kills", "writes", "start", "overload"])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--writing-assets", type=int, default=200, help="scaled to 1,000")
    parser.add_argument("--days", type=int, default=50)
    parser.add_argument(
        "--period", type=int, default=1, help="seconds between readings, for writes"
    )
    parser.add_argument("--saved-assets", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--overload-seconds", type=int, default=45)
    parser.add_argument("--directory", default="/var/tmp", help="on a real disk")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=options.directory) as name:
            directory = Path(name)
            if part == "kills":
                results = kill_repeatedly(directory, options.kills, asset_count=12)
                print(
                    f"kills: {options.kills}; {len(results.losses)} lost of "
                    f"{results.models_checked} models and {results.alarms_checked} alarms; "
                    f"all scoring again after "
                    f"{np.median(results.seconds_to_score):.1f} s (median), "
                    f"{max(results.seconds_to_score):.1f} s (worst)",
                    *results.losses,
                    sep="\n",
                )
            elif part == "writes":
                daily_bytes = measure_daily_writes(
                    directory, options.writing_assets, options.days, options.period
                )
                gigabytes = [size * 1000 / options.writing_assets / 1e9 for size in daily_bytes]
                print(
                    f"writes: GB a day for 1,000 assets: {np.mean(gigabytes):.2f} on average, "
                    f"{max(gigabytes):.2f} at most. From the first day:",
                    *(f"{size:.2f}" for size in gigabytes),
                )
            elif part == "start":
                for asset_count in options.saved_assets:
                    measure_start_up(Path(tempfile.mkdtemp(dir=directory)), asset_count)
            elif part == "overload":
                measure_overload(directory, options.overload_seconds)
            else:
                parser.error(f"there is no part called {part}")


if __name__ == "__main__":
    with exit_on_interrupt():
        main()
