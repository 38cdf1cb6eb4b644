"""Migrates a state directory, or an exported model, from format 1."""

import logging
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import msgspec

from ocsvm_monitor.engine.persistence import model_archive
from ocsvm_monitor.engine.persistence.codec import decode, encode
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.fault_classification.records import EpisodesPart
from ocsvm_monitor.storage.format_1 import alarms, assets, records
from ocsvm_monitor.storage.format_1.files import ReportDamage, read_file
from ocsvm_monitor.storage.tables import Session, Transaction, apply_transaction

log = logging.getLogger(__name__)

_CONVERSION_ERRORS = ValueError, LookupError, TypeError, ArithmeticError


def has_files(directory: Path) -> bool:
    return (directory / "assets").is_dir() or (directory / "session").exists()


def migrate_directory(
    directory: Path,
    connection: sqlite3.Connection,
    report_damage: ReportDamage,
    report_progress: Callable[[], None],
) -> None:
    """Writes to the empty tables of `connection`, in one transaction."""
    if not has_files(directory):
        return
    log.info("Migrating %s from state format 1", directory)
    asset_count = 0
    with connection:
        connection.execute("BEGIN")
        if saved := read_file(directory / "session", _parse_session, report_damage):
            apply_transaction(connection, Transaction(session=saved[1]))
        for group_directory in _list_directories(directory / "assets"):
            owner_directories = _list_directories(group_directory)
            named_faults = _migrate_labels(owner_directories, connection, report_damage)
            for owner_directory in owner_directories:
                parts = _convert_asset(owner_directory, named_faults, report_damage)
                apply_transaction(connection, Transaction(parts))
                asset_count += len(parts)
                report_progress()
    log.info(
        "Converted %d assets. The files under %s are left in place, and no longer used",
        asset_count,
        directory / "assets",
    )


def migrate_export(data: bytes) -> bytes:
    """Converts an exported model of any format to the current format."""
    version, parts = model_archive.unpack_any_version(data)
    if version != 1:
        return data
    model_record = decode(parts["model"], records.ModelRecord)
    baseline_record = decode(parts["baseline"], records.BaselineRecord)
    try:
        learned = assets.convert_learned_state(model_record, baseline_record)
    except _CONVERSION_ERRORS as error:
        raise InputError(f"the model file holds invalid arrays: {error}") from error
    return model_archive.pack_parts(learned.parts)


def _list_directories(parent: Path) -> list[Path]:
    """Unlike `glob`, this raises an error for an unreadable directory."""
    return sorted(path for path in parent.iterdir() if path.is_dir()) if parent.exists() else []


def _parse_session(data: bytes) -> Session:
    old = msgspec.json.decode(data, type=records.Session)
    return Session(old.client_id, old.filters)


def _migrate_labels(
    directories: list[Path], connection: sqlite3.Connection, report_damage: ReportDamage
) -> dict[str, list[float]]:
    """Returns the start times of each asset's labelled anomalies. The classifier is retrained."""
    starts = defaultdict(list)
    for directory in directories:
        parse = partial(decode, record_type=records.Labels)
        if saved := read_file(directory / "labels", parse, report_damage):
            owner, stored_labels = saved
            data = encode(alarms.convert_labels(stored_labels))
            apply_transaction(connection, Transaction({owner: {"labels": data}}))
            for label in stored_labels.labels:
                if label.episode.alarm.kind == "anomaly":
                    starts[label.asset].append(label.episode.alarm.start)
    return starts


def _convert_asset(
    directory: Path, named_faults: Mapping[str, list[float]], report_damage: ReportDamage
) -> dict[str, dict[str, bytes]]:
    """Returns {asset name: parts}, which is empty if `directory` contains no asset."""
    owners: list[str] = []

    def read_part[T](part: str, parse: Callable[[bytes], T]) -> T | None:
        if saved := read_file(directory / part, parse, report_damage):
            owners.append(saved[0])
        return saved[1] if saved else None

    status = read_part("status", partial(decode, record_type=records.StatusRecord))
    model_record = read_part("model", partial(decode, record_type=records.ModelRecord))
    baseline_record = read_part("baseline", partial(decode, record_type=records.BaselineRecord))
    episodes = read_part("episodes", partial(decode, record_type=list[records.Episode]))
    undo = read_part("undo", bytes)
    if not owners:
        return {}

    def try_convert[T](part: str, function: Callable[[], T]) -> T | None:
        try:
            return function()
        except _CONVERSION_ERRORS as error:  # one asset must not prevent the others' migration
            report_damage(str(directory / part), f"it cannot be converted ({error!r})")
            return None

    alarm_state = status.alarms if status else None
    learned = try_convert(
        "baseline",
        partial(assets.convert_learned_state, model_record, baseline_record, alarm_state),
    )
    learned = learned or assets.LearnedState({}, (), {})
    starts = sorted(named_faults.get(owners[0], []))
    converted_parts = {
        "status": status
        and try_convert("status", partial(assets.convert_status, status, learned, starts)),
        "undo": undo and try_convert("undo", partial(assets.convert_undo, undo)),
        "episodes": episodes
        and encode(EpisodesPart(episodes=list(map(alarms.convert_episode, episodes)))),
    }
    parts = {part: data for part, data in converted_parts.items() if isinstance(data, bytes)}
    return {owners[0]: learned.parts | parts}
