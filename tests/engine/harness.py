"""Seeded test signals, and a harness that runs an engine on virtual time and records its output."""

from collections import Counter, defaultdict
from functools import partial
from typing import Self

import numpy as np

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.training.job import run_fit
from ocsvm_monitor.engine.views import KINDS, PARTS, STATES
from ocsvm_monitor.ingest.samples import Readings, Samples, category_code

START_TIME = 1.7e9
DAY_SECONDS = 86400.0
LEARN_ROWS = 400
PUMP = "g/pump"
LEVELS = {"flow": (32, 0.5), "current": (12, 0.1), "temperature": (60, 0.3), "vibration": (2, 0.05)}
NOISE_SIGMAS = {signal: noise for signal, (_, noise) in LEVELS.items()}
SCORE_COLUMNS = ("time", "state", "score", "severity", "kinds", "raised", "top_signal")


def create_settings(limits=None, name="g", **group):
    group["baseline"] = {"learn": LEARN_ROWS} | group.get("baseline", {})
    groups = {name: {"topic": "plant/{asset}"} | group}
    return Settings.model_validate({"groups": groups, "limits": limits or {}})


def generate_healthy(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return {
        signal: rng.normal(level, noise, row_count) for signal, (level, noise) in LEVELS.items()
    }


def shift_signal(table, signal, sigmas, start=0):
    column = table[signal].copy()
    column[start:] += sigmas * NOISE_SIGMAS[signal]
    return table | {signal: column}


def drop_signals(table, *signals):
    return {signal: column for signal, column in table.items() if signal not in signals}


def slice_rows(table, start, stop=None):
    return {signal: column[start:stop] for signal, column in table.items()}


def concatenate_tables(*tables):
    return {signal: np.concatenate([table[signal] for table in tables]) for signal in tables[0]}


def create_readings(table, time, asset="pump", group="g"):
    """Converts `table`, whose columns contain numbers or strings, to Readings."""
    texts, columns = {}, []
    for column in map(np.asarray, table.values()):
        if column.dtype.kind == "U":
            texts |= {category_code(text): text for text in column.tolist()}
            column = np.array([category_code(text) for text in column.tolist()])
        columns.append(column.astype(float))
    values, asset_index = np.column_stack(columns), np.zeros(len(time), np.intp)
    return Readings(group, tuple(table), [asset], asset_index, time, values, categories=texts)


class EngineHarness:
    def __init__(self, *, period=10.0, inline_fits=True, defer_scoring=False, **group):
        self.period, self.wall_time, self.boot_time = period, START_TIME, START_TIME - 1000
        self.settings = create_settings(**group)
        self._create_engine = partial(Engine, inline_fits=inline_fits, defer_scoring=defer_scoring)
        self.engine = self._create_engine(self.settings)
        self.events, self.notices, self.fits, self.forgotten = [], [], [], []
        self.scores, self.drops = defaultdict(list), Counter()
        self.saved_parts, self.written_bytes = defaultdict(dict), 0
        self._seed = 1000

    @property
    def now(self):
        return Timestamp(self.wall_time, self.wall_time - self.boot_time)

    def generate_healthy(self, row_count):
        """Returns healthy signals, with a new seed at each call."""
        self._seed += 1
        return generate_healthy(row_count, self._seed)

    def generate_times(self, row_count):
        time = self.wall_time + self.period * np.arange(1, row_count + 1)
        self.wall_time = float(time[-1])
        return time

    def feed_table(self, table, asset="pump", batch_size=None) -> Self:
        row_count = len(next(iter(table.values())))
        for start in range(0, row_count, batch_size or row_count):
            part = slice_rows(table, start, start + (batch_size or row_count))
            time = self.generate_times(len(next(iter(part.values()))))
            self.call_engine(Engine.feed_readings, [create_readings(part, time, asset)])
        return self

    def feed_rows(self, row_count, asset="pump", **shifts) -> Self:
        """Feeds healthy readings. `shifts` maps signals to offsets in noise sigmas."""
        table = self.generate_healthy(row_count)
        for signal, sigmas in shifts.items():
            table = shift_signal(table, signal, sigmas)
        return self.feed_table(table, asset)

    def learn_baseline(self, asset="pump") -> Self:
        self.feed_rows(LEARN_ROWS + 100, asset)
        assert self.get_status(f"g/{asset}").state == "watching"
        return self

    def publish_messages(self, row_count, asset="pump", **flags) -> Self:
        """Feeds healthy messages one at a time, through alignment."""
        for row in np.column_stack(list(self.generate_healthy(row_count).values())):
            time, index = self.generate_times(1), np.zeros(1, np.intp)
            table = Samples(
                "g", tuple(LEVELS), [asset], index, time * np.nan, time, index, row[None], **flags
            )
            self.call_engine(Engine.feed_samples, [table])
        return self

    def advance_time(self, seconds) -> Self:
        self.wall_time += seconds
        self.call_engine(Engine.feed_samples, [])
        return self

    def call_engine(self, method, *arguments):
        """Calls an unbound `Engine` method with the current time, and collects the output."""
        try:
            return method(self.engine, *arguments, self.now)
        finally:
            self.collect_output()

    def configure(self, **group) -> Self:
        self.settings = create_settings(**group)
        self.call_engine(Engine.configure, self.settings)
        return self

    def run_fits(self) -> Self:
        while request := self.engine.take_fit_request():
            self.call_engine(Engine.install_fit, run_fit(request))
        return self

    def dump_parts(self, name=PUMP):
        return {part: self.engine.dump_part(name, part) for part in PARTS}

    def restart(self, saved=None, **group) -> Self:
        """Restarts from `saved`, or from a full dump by default. The monotonic clock is reset."""
        if saved is None:
            saved = {name: self.dump_parts(name) for name in self.engine.list_names()}
        self.settings = create_settings(**group) if group else self.settings
        self.engine, self.boot_time = self._create_engine(self.settings), self.wall_time - 5
        for name, parts in list(saved.items()):
            self.call_engine(Engine.load_asset, name, dict(parts))
        return self

    def crash(self) -> Self:
        """Restarts from only the parts that the engine reported as changed."""
        return self.restart(self.saved_parts)

    def get_status(self, name=PUMP):
        (status,) = (entry for entry in self.engine.get_statuses(self.now) if entry.name == name)
        return status

    def get_signal_detail(self, signal, name=PUMP):
        return {detail.signal: detail for detail in self.engine.get_detail(name, self.now).signals}[
            signal
        ]

    def get_active_alarms(self, name=PUMP):
        """Maps the kind of each active alarm to its top signal."""
        return {alarm.kind: alarm.causes[0].signal for alarm in self.get_status(name).alarms}

    def get_raised_alarms(self, kind=None):
        events = (event for event in self.events if event.escalated_at is None)
        alarms = (event.alarm for event in events if event.alarm.end is None)
        return [alarm for alarm in alarms if kind in (None, alarm.kind)]

    def get_escalations(self):
        return [event for event in self.events if event.escalated_at is not None]

    def get_cleared_alarms(self):
        return [event.alarm for event in self.events if event.alarm.end is not None]

    def get_score_column(self, field, name=PUMP):
        return np.concatenate([part[field] for part in self.scores[name]])

    def get_states(self, name=PUMP):
        return [STATES[state] for state in self.get_score_column("state", name)]

    def get_alarm_mask(self, kind, name=PUMP):
        return self.get_score_column("kinds", name) >> KINDS.index(kind) & 1 == 1

    def get_warnings(self):
        return [notice.text for notice in self.notices if notice.is_warning]

    def collect_output(self):
        output = self.engine.take_output()
        self.events += output.alarms
        self.notices += output.notices
        self.fits += output.fits
        self.forgotten += output.forgotten_names
        self.drops += output.drops
        for name in output.forgotten_names:
            self.saved_parts.pop(name, None)
        for name, parts in output.changed_parts.items():
            for part in parts:
                self.saved_parts[name][part] = self.engine.dump_part(name, part)
                self.written_bytes += len(self.saved_parts[name][part])
        for scores in output.scores:
            for index, name in enumerate(scores.names):
                assert scores.values.shape[1] == len(scores.signals[index])
                is_asset_row = scores.asset == index
                self.scores[name].append(
                    {field: getattr(scores, field)[is_asset_row] for field in SCORE_COLUMNS}
                )


def assert_same_scores(expected, actual, name=PUMP, last_row_count=None):
    row_slice = slice(-last_row_count if last_row_count else None, None)
    for field in ("time", "state", "kinds", "top_signal"):
        np.testing.assert_array_equal(
            expected.get_score_column(field, name)[row_slice],
            actual.get_score_column(field, name)[row_slice],
        )
    for field in ("severity", "score"):
        pair = (
            expected.get_score_column(field, name)[row_slice],
            actual.get_score_column(field, name)[row_slice],
        )
        np.testing.assert_allclose(*pair, rtol=2e-3, atol=2e-3)
