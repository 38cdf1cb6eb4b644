"""`decode`: show how a config decodes captured messages."""

import sys
from pathlib import Path

import click

lazy from ocsvm_monitor.config.load import load_settings
lazy from ocsvm_monitor.ingest.capture import read_capture
lazy from ocsvm_monitor.ingest.listing import SampleFormatter


@click.command()
@click.option(
    "--config", required=True, type=click.Path(path_type=Path), help="The YAML file to try."
)
@click.argument("capture", type=click.Path(path_type=Path))
def decode(config: Path, capture: Path) -> None:
    """Print the samples in a capture as JSON lines, and on stderr why any were dropped.

    CAPTURE is what `discover --save` or `mosquitto_sub -F %j` writes.
    """
    listing = SampleFormatter(load_settings(config))
    try:
        sys.stdout.writelines(map(bytes.decode, listing.format_lines(read_capture(capture))))
    finally:
        sys.stdout.flush()
        for line in listing.format_summary():
            click.echo(line, err=True)


COMMANDS: list[click.Command] = [decode]
