"""Creates and describes exported models without a running daemon."""

from collections.abc import Iterable

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.config.settings import Settings, Span
from ocsvm_monitor.config.units import format_duration
from ocsvm_monitor.config.unmatched import format_with_suggestion
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.persistence import cache, model_archive, schema, training
from ocsvm_monitor.engine.persistence.codec import decode
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.samples import Readings


def is_model_archive(header: bytes) -> bool:
    return header.startswith(model_archive.MAGIC)


def describe_model(data: bytes) -> str:
    parts = model_archive.unpack_parts(data)
    models = decode(parts["model"], schema.ModelPart)
    baselines = {
        entry.mode: entry for entry in decode(parts["baseline"], schema.BaselinePart).modes
    }
    lines = []
    for stored in models.modes:
        if stored.mode not in baselines or not (stored.model or stored.needs_fit):
            continue
        progress = training.restore_progress(baselines[stored.mode].progress)
        line = "" if stored.mode is None else f"Mode {stored.mode}: "
        running_time = format_duration(float(progress.running_seconds))
        line += f"{progress.reading_count:,.0f} readings over {running_time}"
        lines.append(line + _describe_fit(stored.model, models.signals))
    return "\n".join(lines)


def _describe_fit(data: bytes | None, signals: tuple[str, ...]) -> str:
    try:
        model = cache.decode_model(data or b"", len(signals))
    except InputError:
        return ". Its model is fitted from that baseline at the import."
    text = f", {model.regime_count} regime(s). Watches {', '.join(model.get_watched(signals))}."
    left_out = [f"{signals[column]} ({reason})" for column, reason in model.left_out.items()]
    return f"{text} Left out: {', '.join(left_out)}" if left_out else text


def learn_model(settings: Settings, name: str, readings: Iterable[Readings], wall: float) -> bytes:
    """Returns the model archive of an asset that learned `readings`, with fit time `wall`."""
    group_name, asset = AssetId.parse(name)
    if group_name not in settings.groups:
        raise InputError(f"{name} must be GROUP/ASSET, with a group of the config")
    group = settings.groups[group_name]
    asset_settings, unlimited = group.get_asset_settings(asset), Span(seconds=float("inf"))
    learning_settings = asset_settings.model_copy(
        update={
            "baseline": asset_settings.baseline.model_copy(update={"learn": unlimited}),
            "mode": asset_settings.mode and asset_settings.mode.model_copy(update={"learn": None}),
        }
    )
    groups = {group_name: group.model_copy(update={"assets": {asset: learning_settings}})}
    engine = Engine(settings.model_copy(update={"groups": groups}), inline_fits=True)
    now = Timestamp(0, 0)
    for block in readings:
        now = Timestamp(float(block.time[-1]), 0) if len(block.time) else now
        engine.feed_readings([block], now)
        engine.take_output()
    signals = [signal.signal for signal in engine.get_detail(name, now).signals]
    for control_signal in sorted(
        asset_settings.get_control_signals() - {asset_settings.reading.trigger}
    ):
        # Without this signal, stops or all modes would be learned as one operating state.
        if signals and control_signal not in signals:
            raise InputError(
                f"running or mode goes by {format_with_suggestion(control_signal, signals)},"
                " which is not in the file"
            )
    engine.finish_learning(name, Timestamp(wall, 0))
    return engine.export_model(name)
