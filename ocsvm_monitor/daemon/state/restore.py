"""Loads saved assets, episodes and labels into the engine and the fault classification service."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.daemon.state.births import BIRTHS, BirthStore
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import PARTS
from ocsvm_monitor.fault_classification.service import CLASSIFIER, FaultClassificationService
from ocsvm_monitor.fault_classification.service import PARTS as FAULT_PARTS
from ocsvm_monitor.storage.database import StateDatabase

_CACHED_PARTS = "model", CLASSIFIER, BIRTHS

type PartLoader = Callable[[Mapping[str, bytes]], None]


def restore_group(
    database: StateDatabase,
    engine: Engine,
    fault_service: FaultClassificationService | None,
    group: str,
    now: Timestamp,
    report_progress: Callable[[], None],
    births: BirthStore | None = None,
) -> int:
    """Returns the number of restored assets. Without `fault_service`, FAULT_PARTS are skipped."""
    asset_count = 0
    rejected: list[tuple[str, PartLoader, dict[str, bytes]]] = []
    for owner, parts in database.read_group(group):
        loaders: list[tuple[PartLoader, Sequence[str]]] = [
            (partial(_load_asset, engine, owner, now), PARTS)
        ]
        if births:
            loaders.append((partial(births.load_part, group), [BIRTHS]))
        if fault_service:
            loaders.append((partial(_load_faults, fault_service, owner), FAULT_PARTS))
        for load, part_names in loaders:
            selected_parts = {part: parts[part] for part in part_names if part in parts}
            if selected_parts and _try_load(load, selected_parts):
                rejected.append((owner, load, selected_parts))
        asset_count += not parts.keys().isdisjoint(PARTS)
        report_progress()
    for owner, load, parts in rejected:
        _load_valid_parts(database, owner, load, parts)
        report_progress()
    return asset_count


def _load_asset(engine: Engine, name: str, now: Timestamp, parts: Mapping[str, bytes]) -> None:
    engine.load_asset(name, {part: parts[part] for part in PARTS if part in parts}, now)


def _load_faults(
    fault_service: FaultClassificationService, owner: str, parts: Mapping[str, bytes]
) -> None:
    for part, data in parts.items():
        fault_service.load(owner, part, data)


def _try_load(load: PartLoader, parts: Mapping[str, bytes]) -> str:
    """Returns the error message, or "". One asset's error must not prevent loading the others."""
    try:
        load(parts)
    except MemoryError:
        raise
    except Exception as error:
        return str(error) or repr(error)
    return ""


def _load_valid_parts(
    database: StateDatabase, owner: str, load: PartLoader, parts: dict[str, bytes]
) -> None:
    """Loads the parts incrementally, `status` first, and replaces each rejected part."""
    backup, valid_parts = database.read_backup(owner), dict[str, bytes]()
    # Every command changes `undo`. A backup from before a command would revert that command.
    is_backup_usable = backup.get("undo") == parts.get("undo")
    for part in sorted(parts, key=lambda part: part != "status"):
        if not (error := _try_load(load, valid_parts | {part: parts[part]})):
            valid_parts[part] = parts[part]
            continue
        backup_data = backup.get(part) if is_backup_usable and part not in _CACHED_PARTS else None
        if backup_data is not None and not _try_load(load, valid_parts | {part: backup_data}):
            valid_parts[part], outcome = backup_data, "Its copy in the automatic backup is used"
        else:
            backup_data, outcome = None, "It is rebuilt from the other parts, or starts empty"
        database.replace_damaged(owner, part, error, backup_data)
        problem = f"{error}; it is kept in the table damaged_records. {outcome}"
        database.report_damage(f"{database.path} ({part} of {owner})", problem)
    _try_load(load, valid_parts)
