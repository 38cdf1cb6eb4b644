"""CPU per sample of each payload format, through `Decoder.feed_all` and `take`.

    python -m bench.formats [--assets 100] [--signals 8] [--batch 200] [--only TEXT]

The assets send the same values in each format. With changes only, a message contains each signal
with probability 0.5, and no message is repeated. A batch is the messages of one iteration of the
daemon's loop: 200 messages is 2,000 a second. The best of several rounds is reported.

The `waveform` rows compare the cost of one waveform with spectral features to two references, each
plus one `numpy.fft.rfft`: the decoder without `sample_rate`, and only parsing to an array.
"""

import argparse
import base64
import json
import random
import time
import timeit
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from bench.parts import exit_on_interrupt, filter_rows
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.ingest.formats.sparkplug_payload import Payload
from ocsvm_monitor.ingest.values import to_numbers

ROUND_COUNT = 15
SAMPLES_PER_ROUND = 32_000
TARGET_RATIO = 2.0
START_MS = 1_772_352_000_000
SPARKPLUG_DOUBLE = 10  # Sparkplug's data type
WAVEFORM_LENGTH = 4096
WAVEFORMS_PER_ROUND = 64
WAVEFORM_BATCH_SIZES = (1, 16)
WAVEFORM_ENCODINGS = {"waveform, list": None, "waveform, base64": "base64", "waveform, hex": "hex"}
BLOCK_CODECS = {
    "base64": (base64.b64encode, base64.b64decode),
    "hex": (base64.b16encode, bytes.fromhex),
}

type Values = dict[str, float]
type Encoder = Callable[[str, Values, int], Iterator[tuple[str, object]]]
FORMATS: dict[str, tuple[dict, Encoder]] = {}
CHANGES_SUFFIX = ", changes only"


def register_format(name, supports_changes=False, **group):
    def register(encode):
        for title in [name, name + CHANGES_SUFFIX] if supports_changes else [name]:
            FORMATS[title] = {"topic": "plant/{asset}", **group}, encode
        return encode

    return register


@register_format("flat JSON", supports_changes=True)
def encode_flat(asset, values, step):
    yield f"plant/{asset}", values


@register_format("flat JSON, epoch time", time="ts")
def encode_flat_epoch(asset, values, step):
    yield f"plant/{asset}", {"ts": START_MS + step, **values}


@register_format("flat JSON, ISO time", time="ts")
def encode_flat_iso(asset, values, step):
    yield f"plant/{asset}", {"ts": f"2026-03-01T08:00:00.{step % 1000:03}Z", **values}


@register_format("nested JSON")
def encode_nested(asset, values, step):
    items = list(values.items())
    yield f"plant/{asset}", {"motor": dict(items[::2]), "pump": dict(items[1::2])}


@register_format("bare values", topic="plant/{asset}/{signal}")
def encode_bare(asset, values, step):
    for name, value in values.items():
        yield f"plant/{asset}/{name}", value


@register_format(
    "Kepware",
    supports_changes=True,
    format="records",
    records={"list": "values", "signal": "id", "value": "v", "time": "t", "quality": "q"},
)
def encode_kepware(asset, values, step):
    records = [{"id": k, "v": v, "q": True, "t": START_MS + step} for k, v in values.items()]
    yield f"plant/{asset}", {"timestamp": START_MS + step, "values": records}


@register_format("SenML", format="records")
def encode_senml(asset, values, step):
    records = [{"n": name, "v": value} for name, value in values.items()]
    records[0]["bt"] = START_MS / 1000 + step
    yield f"plant/{asset}", records


@register_format(
    "Telegraf JSON",
    format="records",
    records={"list": "metrics", "signal": "name", "value": "fields", "time": "timestamp"},
)
def encode_telegraf(asset, values, step):
    metric = {"fields": values, "name": "drive", "tags": {}, "timestamp": START_MS + step}
    yield f"plant/{asset}", metric


@register_format(
    "OPC UA PubSub",
    format="records",
    records={"list": "Messages", "value": "Payload", "time": "Timestamp"},
)
def encode_opc_ua(asset, values, step):
    payload = {name: {"Value": value} for name, value in values.items()}
    data_set = {"Timestamp": f"2026-03-01T08:00:00.{step % 1000:03}Z", "Payload": payload}
    yield f"plant/{asset}", {"MessageType": "ua-data", "Messages": [data_set]}


@register_format(
    "ThingsBoard",
    topic="gateway",
    format="records",
    records={"list": "{asset}", "value": "values", "time": "ts"},
)
def encode_thingsboard(asset, values, step):
    yield "gateway", {asset: [{"ts": START_MS + step, "values": values}]}


@register_format("Influx line protocol", format="influx")
def encode_influx(asset, values, step):
    fields = ",".join(f"{name}={value}" for name, value in values.items())
    yield f"plant/{asset}", f"drive,hall=2 {fields} {(START_MS + step) * 10**6}".encode()


@register_format(
    "Sparkplug B", supports_changes=True, topic="spBv1.0/plant/+/{asset}", format="sparkplug"
)
def encode_sparkplug(asset, values, step):
    message = Payload(timestamp=START_MS + step, seq=step % 256)
    for name, value in values.items():
        alias = 1 + int(name.rpartition("_")[2])
        declaration = {} if step else {"name": name.encode(), "datatype": SPARKPLUG_DOUBLE}
        message.metrics.add(alias=alias, double_value=value, **declaration)
    yield f"spBv1.0/plant/{'NDATA' if step else 'NBIRTH'}/{asset}", message.SerializeToString()


@register_format("hex", type="hex")
def encode_hexadecimal(asset, values, step):
    yield f"plant/{asset}", {name: f"{int(value * 100):04X}" for name, value in values.items()}


@register_format("counters", type="counter")
def encode_counters(asset, values, step):
    yield f"plant/{asset}", {name: step * 100 + int(value) for name, value in values.items()}


class FormatBenchmark:
    def __init__(self, name: str, asset_count: int, signal_count: int, batch_size: int) -> None:
        group, self.encode = FORMATS[name]
        group, self.names = dict(group), [f"signal_{index}" for index in range(signal_count)]
        if "type" in group:
            group["signals"] = dict.fromkeys(self.names, {"type": group.pop("type")})  # noqa: RUF024
        self.decoder = Decoder(Settings.model_validate({"groups": {"bench": group}}))
        self.asset_count, self.batch_size, self.is_changes_only = (
            asset_count,
            batch_size,
            name.endswith(CHANGES_SUFFIX),
        )
        self.rng, self.step = random.Random(0), 0
        self.step_count = max(2, SAMPLES_PER_ROUND // (asset_count * signal_count))
        self.generate_round()

    def generate_values(self) -> Values:
        values = {name: round(self.rng.uniform(0, 100), 3) for name in self.names}
        if self.is_changes_only and self.step:
            return {k: v for k, v in values.items() if self.rng.random() < 0.5} or values
        return values

    def generate_round(self) -> None:
        self.sample_count, messages = 0, []
        for _ in range(self.step_count):
            for asset in range(self.asset_count):
                values = self.generate_values()
                self.sample_count += len(values)
                for topic, body in self.encode(f"P{asset}", values, self.step):
                    payload = body if isinstance(body, bytes) else json.dumps(body).encode()
                    messages.append((topic, payload, float(self.step), False))
            self.step += 1
        self.message_count = len(messages)
        size = self.batch_size * len(messages) // (self.step_count * self.asset_count)
        self.batches = [messages[start : start + size] for start in range(0, len(messages), size)]

    def measure_round(self) -> tuple[float, float]:
        """Decodes one round. Returns the CPU microseconds per message and per sample."""
        sizes = []
        start = time.process_time()
        for batch in self.batches:
            self.decoder.feed_messages(batch)
            decoded = self.decoder.flush_batch()
            sizes.append(sum([table.values.size for table in decoded.samples]))
            assert not decoded.drops, decoded.drops
        elapsed = (time.process_time() - start) * 1e6
        assert sum(sizes) == self.sample_count
        costs = elapsed / self.message_count, elapsed / self.sample_count
        if self.is_changes_only:
            self.generate_round()
        return costs


def print_format_costs(names: list[str], options: argparse.Namespace) -> None:
    benchmarks = {
        name: FormatBenchmark(name, options.assets, options.signals, options.batch)
        for name in ("flat JSON", *names)
    }
    # Interleaved, so that a load spike on the machine does not bias one format.
    rounds = [
        {name: benchmark.measure_round() for name, benchmark in benchmarks.items()}
        for _ in range(ROUND_COUNT)
    ]
    best = {name: min(costs[name] for costs in rounds) for name in benchmarks}
    print(f"{'format':26} {'µs/message':>10} {'µs/sample':>10} {'x flat':>7}")
    for name, (message, sample) in best.items():
        ratio = sample / best["flat JSON"][1]
        print(
            f"{name:26} {message:10.2f} {sample:10.3f} {ratio:7.1f}"
            + (f"  over {TARGET_RATIO:g}x" if ratio > TARGET_RATIO else "")
        )


def measure_waveform(encoding: str | None, batch_size: int) -> tuple[float, ...]:
    """Returns the CPU microseconds per waveform, and those of the two references."""
    signal = {"type": "waveform", "unit": "g"}
    samples = np.random.default_rng(0).normal(0, 1000, WAVEFORM_LENGTH).astype("<i2")
    cell, decode_block = (samples / 1000).tolist(), None
    if encoding:
        signal |= {"encoding": encoding, "sample_type": "int16", "byte_order": "little"}
        encode_block, decode_block = BLOCK_CODECS[encoding]
        cell = encode_block(samples.tobytes()).decode()
    spectral_decoder, time_domain_decoder = (
        Decoder(Settings.model_validate({"groups": {"bench": group}}))
        for group in (
            {"topic": "plant/{asset}", "signals": {"x": signal | {"sample_rate": sample_rate}}}
            for sample_rate in (5120, None)
        )
    )
    payload = json.dumps({"x": cell}).encode()
    messages = [(f"plant/P{asset}", payload, 0.0, False) for asset in range(batch_size)]

    def run_decoder(decoder=spectral_decoder):
        decoder.feed_messages(messages)
        assert not decoder.flush_batch().drops

    def run_time_domain_reference(points=samples / 1000):
        run_decoder(time_domain_decoder)
        for _ in messages:
            np.fft.rfft(points)

    def run_parser_reference():
        for _ in messages:
            cell = msgspec.json.decode(payload)["x"]
            if decode_block:
                np.fft.rfft(np.frombuffer(decode_block(cell), "<i2").astype(float))
            else:
                np.fft.rfft(to_numbers(cell))

    repeat_count = max(1, WAVEFORMS_PER_ROUND // batch_size)
    rounds = [
        [
            timeit.timeit(run, timer=time.process_time, number=repeat_count)
            for run in (run_decoder, run_time_domain_reference, run_parser_reference)
        ]
        for _ in range(ROUND_COUNT)
    ]
    return tuple(np.min(rounds, axis=0) * 1e6 / repeat_count / batch_size)


def print_waveform_costs(names: list[str]) -> None:
    print(f"{'4,096 samples':26} {'batch':>5} {'µs':>7} {'x decoder':>10} {'x parser':>9}")
    for name in names:
        for batch_size in WAVEFORM_BATCH_SIZES:
            cost, reference, parser_cost = measure_waveform(WAVEFORM_ENCODINGS[name], batch_size)
            print(
                f"{name:26} {batch_size:5} {cost:7.0f} {cost / reference:10.1f} "
                f"{cost / parser_cost:9.1f}"
                + (f"  over {TARGET_RATIO:g}x" if cost > TARGET_RATIO * reference else "")
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--assets", type=int, default=100)
    parser.add_argument("--signals", type=int, default=8)
    parser.add_argument("--batch", type=int, default=200)
    parser.add_argument("--only", default="", help="formats with this in their name")
    options = parser.parse_args()
    names = filter_rows(FORMATS | WAVEFORM_ENCODINGS, options.only)
    if format_names := [name for name in names if name in FORMATS]:
        print_format_costs(format_names, options)
    if waveform_names := [name for name in names if name in WAVEFORM_ENCODINGS]:
        print_waveform_costs(waveform_names)


if __name__ == "__main__":
    with exit_on_interrupt():
        main()
