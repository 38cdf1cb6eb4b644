"""Previews the effect of a config on the saved assets, without locking the state directory."""

import sqlite3
from contextlib import closing, suppress

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.engine.commands.reconfiguration import preview_relearning
from ocsvm_monitor.errors import InputError, OperationError
from ocsvm_monitor.storage import files, tables


def find_relearning_assets(settings: Settings) -> dict[str, list[str]]:
    """Maps each asset that would restart learning to the changed settings that cause it."""
    assert settings.state_dir
    path, causes_by_asset = settings.state_dir / files.DATABASE_NAME, {}
    try:
        path.stat()
        with closing(files.open_reader(path)) as connection:
            connection.execute("BEGIN")
            for group in settings.groups:
                for name, parts in tables.read_group(connection, group):
                    with suppress(InputError):  # group-level records, or damaged ones
                        if causes := preview_relearning(settings, name, parts):
                            causes_by_asset[name] = causes
    except FileNotFoundError:
        pass
    except (OSError, sqlite3.Error) as error:
        raise OperationError(f"Cannot read {path}: {files.describe_error(error)}") from error
    return causes_by_asset
