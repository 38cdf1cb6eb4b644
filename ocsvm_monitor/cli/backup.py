"""`backup`: a consistent copy of the running daemon's state."""

import os
from pathlib import Path
lazy import sqlite3

import click

from ocsvm_monitor.cli.daemon_lookup import send_request
from ocsvm_monitor.errors import InputError, OperationError
lazy from ocsvm_monitor.daemon.control.protocol import BACKUP_COMMAND
lazy from ocsvm_monitor.storage.files import copy_database

_SQLITE_MAGIC = b"SQLite format 3\0"


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--config",
    required=True,
    type=click.Path(path_type=Path),
    help="The running daemon's config, to find it.",
)
def backup(file: Path, config: Path) -> None:
    """Copy the running daemon's state to FILE.

    To restore it, start a monitor on an empty state_dir that holds FILE as state.db.
    """
    _check_target(file)
    reply = send_request(BACKUP_COMMAND, config, asset="", reason="", argument=str(file))
    source = Path(os.fsdecode(reply.data))
    if file.parent.samefile(source.parent) and file.name.startswith(("state.db", "backup.db")):
        raise InputError(f"{file} belongs to the monitor, so it is not replaced: name another file")
    try:
        copy_database(source, file)
    except sqlite3.Error as error:
        raise OperationError(f"Cannot copy {source} to {file}: {error}") from error
    if reply.text:
        raise OperationError(f"{file} lacks the latest changes, which are NOT saved: {reply.text}")
    click.echo(f"Wrote the state to {file} ({file.stat().st_size / 1e6:,.1f} MB).")


def _check_target(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as existing_file:
            if existing_file.read(len(_SQLITE_MAGIC)) in (b"", _SQLITE_MAGIC):
                return
    raise InputError(f"{path} is not a backup, so it is not replaced: name a new file")


COMMANDS: list[click.Command] = [backup]
