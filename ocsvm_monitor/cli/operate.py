"""Operator commands, sent to the running daemon. The client does all I/O on users' files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ocsvm_monitor.cli.daemon_lookup import send_request
from ocsvm_monitor.cli.replay import add_file_options, open_progress_bar
from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.errors import InputError
lazy from ocsvm_monitor.config.load import load_settings
lazy from ocsvm_monitor.daemon.control.baseline_import import learn_from_history
lazy from ocsvm_monitor.engine.offline_models import describe_model, is_model_archive
lazy from ocsvm_monitor.history.options import FileOptions
lazy from ocsvm_monitor.storage.format_1.migration import migrate_export

COMMANDS: list[click.Command] = []


def _validate_asset_id(_context: click.Context, _argument: click.Parameter, name: str) -> str:
    if not all(AssetId.parse(name)):
        raise click.BadParameter(f"{name!r} lacks its group: write one such as pumps/P-101")
    return name


def _register_command(function: Callable[..., None]) -> click.Command:
    """Add the common parameters, and register `function` as a command of the same name."""
    function = click.argument("asset", metavar="GROUP/ASSET", callback=_validate_asset_id)(function)
    function = click.option("--reason", default="", help="Why, for the record.")(function)
    function = click.option(
        "--config",
        required=True,
        type=click.Path(path_type=Path),
        help="The running daemon's config, to find it.",
    )(function)
    command = click.command(function.__name__.replace("_", "-"))(function)
    COMMANDS.append(command)
    return command


def _send_current_command(**request: Any) -> None:
    """Send the current click command to the daemon, and print the reply."""
    command = click.get_current_context().command.name
    assert command
    click.echo(send_request(command, **request).text)


@_register_command
def mark_normal(**request: Any) -> None:
    """Learn the asset's present state as normal, at once, and keep what it knew."""
    _send_current_command(**request)


@_register_command
@click.argument("argument", metavar="DURATION")
def shelve(**request: Any) -> None:
    """Mark an asset's alarms as shelved for a DURATION, such as 8h. It is still scored."""
    _send_current_command(**request)


@_register_command
def unshelve(**request: Any) -> None:
    """End shelving now."""
    _send_current_command(**request)


@_register_command
def relearn(**request: Any) -> None:
    """Learn a new baseline and reference, as after maintenance."""
    _send_current_command(**request)


@_register_command
def rollback(**request: Any) -> None:
    """Undo the asset's latest command or refit."""
    _send_current_command(**request)


@_register_command
@click.argument("name", required=False)
@click.option(
    "--alarm",
    metavar="N",
    type=click.IntRange(1, 9999),
    default=1,
    help="An earlier alarm, by its number in --list.",
)
@click.option("--remove", is_flag=True, help="Take the alarm's label away.")
@click.option("--list", "should_list", is_flag=True, help="Show the asset's alarms and the labels.")
def name_fault(name: str | None, remove: bool, should_list: bool, **request: Any) -> None:
    """Say what an alarm turned out to be, so that the next one like it is named.

    It is the standing alarm, or else the latest. Give another NAME to correct it.
    """
    if (name is not None) + remove + should_list != 1:
        raise click.UsageError("Give one of NAME, --remove and --list.")
    _send_current_command(
        argument=name or "", action="remove" if remove else "list" if should_list else "", **request
    )


@_register_command
@click.argument("argument", metavar="GROUP/NEW-NAME", callback=_validate_asset_id)
def rename(**request: Any) -> None:
    """Move all that is known of an asset to a new name."""
    _send_current_command(**request)


@_register_command
def forget(**request: Any) -> None:
    """Delete all that is known of an asset. This cannot be undone."""
    _send_current_command(**request)


@_register_command
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
def export_model(file: str, **request: Any) -> None:
    """Write an asset's model and baseline to FILE, for import-baseline."""
    if file != "-":
        _check_export_target(Path(file))
    data = send_request("export-model", **request).data
    with click.open_file(file, "wb") as output:
        output.write(data)
    click.echo(f"Wrote the model of {request['asset']} to {file}.", err=file == "-")


def _check_export_target(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_file() and (prefix := _read_file_prefix(path)) and not is_model_archive(prefix):
        raise InputError(f"{path} is not an exported model, so it is not replaced: name a new file")


@_register_command
@click.argument("source")
@click.option(
    "--exclude",
    metavar="FROM..TO",
    multiple=True,
    help="Leave out a time that was not healthy, such as 2026-03-01..2026-03-04T12:00.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be imported, and change nothing.")
@add_file_options
def import_baseline(
    asset: str,
    source: str,
    config: Path,
    reason: str,
    exclude: tuple[str, ...],
    dry_run: bool,
    **options: Any,
) -> None:
    """Give an asset a baseline, so that it is watched from its first minute.

    SOURCE is a history file, a file from export-model, or a sibling's GROUP/ASSET.
    """
    path = Path(source)
    if path.is_file() and not is_model_archive(_read_file_prefix(path)):
        data = _train_from_history(path, config, asset, exclude, options)
    elif exclude:
        raise InputError(f"--exclude is for a history file, and {source} is not one")
    else:
        data = path.read_bytes() if path.is_file() else _fetch_sibling_model(source, config, reason)
    data = migrate_export(data)
    click.echo(describe_model(data))
    if dry_run:
        click.echo("Nothing was imported: this was a dry run.")
    else:
        _send_current_command(config=config, asset=asset, reason=reason, argument=source, data=data)


def _read_file_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _fetch_sibling_model(name: str, config: Path, reason: str) -> bytes:
    message = f"{name} is neither a file nor the GROUP/ASSET of a sibling with a model"
    if not all(AssetId.parse(name)):
        raise InputError(message)
    try:
        return send_request("export-model", config, name, reason).data
    except InputError as error:
        raise InputError(f"{message}: {error}") from error


def _train_from_history(
    path: Path, config: Path, asset: str, exclude: tuple[str, ...], options: dict[str, Any]
) -> bytes:
    with open_progress_bar() as progress:
        data, exclusions = learn_from_history(
            path, load_settings(config), asset, FileOptions(**options), exclude, progress
        )
    for exclusion in exclusions:
        click.echo(f"Left out {exclusion.reading_count:,} readings in {exclusion.text}.")
    return data
