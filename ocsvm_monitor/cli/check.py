"""`check`: validate a config without connecting."""

import os
from pathlib import Path

import click

from ocsvm_monitor.errors import OperationError
lazy from ocsvm_monitor.config.settings import Settings
lazy from ocsvm_monitor.daemon.loop import load_checked_settings
lazy from ocsvm_monitor.ingest.decoder import Decoder
lazy from ocsvm_monitor.storage.preview import find_relearning_assets

# Where systemd finds the files that it passes to the service in $CREDENTIALS_DIRECTORY.
CREDENTIAL_STORE = "/etc/credstore"


@click.command()
@click.option(
    "--config", required=True, type=click.Path(path_type=Path), help="The YAML file to check."
)
def check(config: Path) -> None:
    """Validate a config without connecting, and say what it would subscribe to.

    It reads the password and TLS files, and lists the saved assets that this config would
    return to learning.
    """
    if os.access(CREDENTIAL_STORE, os.X_OK):
        os.environ.setdefault("CREDENTIALS_DIRECTORY", CREDENTIAL_STORE)
    settings = load_checked_settings(config)
    filters = Decoder(settings).get_filters()
    click.echo(f"{config} is valid. It subscribes to:")
    for topic_filter, groups in filters.items():
        click.echo(f"  {topic_filter}  for {', '.join(groups)}")
    _print_relearning_assets(settings)


def _print_relearning_assets(settings: Settings) -> None:
    try:
        assets = find_relearning_assets(settings)
    except OperationError as error:
        click.echo(f"Its effect on the saved assets is unknown. {error}", err=True)
        return
    if assets:
        click.echo(f"{len(assets):,} saved asset(s) would learn again, unscored until they have:")
    for name, causes in assets.items():
        click.echo(f"  {name}  since {', '.join(causes)} changed")


COMMANDS: list[click.Command] = [check]
