"""The handler of each operator command. The callers handle saving, logging and errors."""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import NamedTuple

from ocsvm_monitor.alignment.timestamp import Timestamp
from ocsvm_monitor.config.units import parse_duration
from ocsvm_monitor.daemon.control.protocol import Request
from ocsvm_monitor.engine.engine import Engine, Output
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.fault_classification import commands as fault_commands
from ocsvm_monitor.fault_classification.job import MISSING_EXTRA_MESSAGE
from ocsvm_monitor.fault_classification.labels import LabelChange
from ocsvm_monitor.fault_classification.service import FaultClassificationService

type CommandHandler = Callable[
    [Engine, FaultClassificationService, Request, Timestamp], str | bytes
]
"""Returns a message for the operator, or a file's content. Raises InputError to reject."""


def reconcile_named_faults(
    engine: Engine, fault_service: FaultClassificationService, now: Timestamp
) -> None:
    """Passes every labelled anomaly to the engine, whose restored state may lack some."""
    names = {
        label.asset for group in fault_service.groups.values() for label in group.label_store.labels
    }
    for name in sorted(names.intersection(engine.list_names())):
        engine.set_named_faults(
            name, fault_commands.get_labelled_start_times(fault_service, name), set(), now
        )


def _update_named_faults(
    engine: Engine,
    fault_service: FaultClassificationService,
    name: str,
    now: Timestamp,
    revoked: Iterable[float] = (),
) -> None:
    """Only the start times in `revoked` can lose their name in the engine.

    A label that is evicted at EPISODES_PER_FAULT was not revoked: its anomaly is still a fault.
    """
    if name in engine.list_names():  # labels outlive their asset
        starts = fault_commands.get_labelled_start_times(fault_service, name)
        engine.set_named_faults(name, starts, set(revoked) - starts, now)


def _undo_name_fault(
    engine: Engine, fault_service: FaultClassificationService, change: LabelChange, now: Timestamp
) -> str:
    response = fault_commands.undo_change(fault_service, change)
    revoked = [change.added[2]] if change.added and change.added[1] == "anomaly" else []
    _update_named_faults(engine, fault_service, change.asset, now, revoked)
    for name in {label.asset for label in change.removed} - {change.asset}:
        _update_named_faults(engine, fault_service, name, now)
    return response


def _name_fault(
    engine: Engine, fault_service: FaultClassificationService, request: Request, now: Timestamp
) -> str:
    name = request.asset
    if not fault_commands.list_alarms(fault_service, name) and name not in engine.list_names():
        raise InputError(f"there is no asset {name}; `status` lists them, as GROUP/ASSET")
    if request.action == "list":
        return fault_commands.format_alarm_list(fault_service, name)
    if request.action == "remove":
        starts = fault_commands.get_labelled_start_times(fault_service, name)
        response = fault_commands.remove_label(fault_service, name, request.alarm)
        _update_named_faults(engine, fault_service, name, now, revoked=starts)
        return response
    response = fault_commands.add_label(fault_service, name, request.argument, request.alarm)
    _update_named_faults(engine, fault_service, name, now)
    return response if find_spec("sklearn") else f"{response}\n{MISSING_EXTRA_MESSAGE}"


COMMANDS: dict[str, CommandHandler] = {
    "mark-normal": lambda engine, _, request, now: engine.mark_normal(request.asset, now),
    "shelve": lambda engine, _, request, now: engine.shelve(
        request.asset, parse_duration(request.argument), now
    ),
    "unshelve": lambda engine, _, request, now: engine.unshelve(request.asset, now),
    "relearn": lambda engine, _, request, now: engine.relearn(request.asset, now),
    "rollback": lambda engine, _, request, now: engine.rollback(request.asset, now),
    "name-fault": _name_fault,
    "rename": lambda engine, _, request, now: engine.rename(request.asset, request.argument, now),
    "forget": lambda engine, _, request, now: engine.forget(request.asset, now),
    "export-model": lambda engine, _, request, now: engine.export_model(request.asset),
    "import-baseline": lambda engine, _, request, now: engine.import_model(
        request.asset, request.data, now
    ),
}


class CommandResult(NamedTuple):
    response: str | bytes
    output: Output
    name: str
    """The asset's name after the command. `rename` changes it, as does its `rollback`."""


def execute_command(
    engine: Engine, fault_service: FaultClassificationService, request: Request, now: Timestamp
) -> CommandResult:
    """Executes `request`.

    `engine` and `fault_service` have separate undo histories. `rollback` undoes the latest
    command of either.
    """
    if request.command not in COMMANDS:
        raise InputError(f"The running monitor has no command {request.command!r}")
    name, is_rollback = request.asset, request.command == "rollback"
    change = fault_commands.get_latest_change(fault_service, name)
    if change and is_rollback and not change.later_command_count:
        return CommandResult(
            _undo_name_fault(engine, fault_service, change, now), engine.take_output(), name
        )

    def dump_undo_record(name: str) -> bytes | None:
        return engine.dump_part(name, "undo") if change and name in engine.list_names() else None

    previous_undo = dump_undo_record(name)
    response, output = (
        COMMANDS[request.command](engine, fault_service, request, now),
        engine.take_output(),
    )
    if name in output.forgotten_names and request.command != "forget":
        renamed = (other for other, parts in output.changed_parts.items() if "undo" in parts)
        name = next(other for other in renamed if other != request.asset)
        fault_service.rename(request.asset, name)
    if (
        change
        and change is fault_commands.get_latest_change(fault_service, name)
        and dump_undo_record(name) != previous_undo
    ):
        fault_commands.adjust_later_command_count(fault_service, change, -1 if is_rollback else 1)
    return CommandResult(response, output, name)
