"""`replay`: run a history file or a capture through the engine."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
lazy from tqdm import tqdm

from ocsvm_monitor.errors import InputError, OperationError
lazy from ocsvm_monitor.config import units
lazy from ocsvm_monitor.config.load import load_settings, parse_settings
lazy from ocsvm_monitor.config.settings import Settings
lazy from ocsvm_monitor.discovery.proposal import propose_config
lazy from ocsvm_monitor.discovery.sampler import TrafficSample
lazy from ocsvm_monitor.history.options import FileOptions
lazy from ocsvm_monitor.ingest.capture import read_capture
lazy from ocsvm_monitor.replay.job import replay_file
lazy from ocsvm_monitor.replay.readings import is_capture
lazy from ocsvm_monitor.replay.settings import build_replay_settings

_INPUT_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT_PATH = click.Path(dir_okay=False, path_type=Path)


def _make_parser_callback(
    parser_name: str,
) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    def parse(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None

        try:
            return getattr(units, parser_name)(text)
        except InputError as error:
            raise click.BadParameter(str(error)) from error

    return parse


def add_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that correspond to fields of FileOptions."""
    options = [
        click.option("--timezone", metavar="ZONE", help="Of times without one. Default: UTC."),
        click.option("--ignore", metavar="COL", multiple=True, help="Leave out; * is any text."),
        click.option("--time-column", metavar="COL", help="Default: found by itself."),
        click.option("--asset-column", metavar="COL", help="Default: found by itself."),
        *(
            click.option(name, metavar=metavar, multiple=True, help=f"{text} May be repeated.")
            for name, metavar, text in (
                ("--signal-column", "COL", "Names each row's signal, in a long table."),
                ("--value-column", "COL", "Holds the values."),
                ("--quality-column", "COL", "Marks values as good or bad."),
                ("--good-quality", "MARK", "A quality mark that means good."),
            )
        ),
        click.option(
            "--date-order", type=click.Choice(["dmy", "mdy"]), help="If 03/04 is unclear."
        ),
        click.option("--decimal", type=click.Choice([".", ","]), help="If 1,234 is unclear."),
        click.option("--encoding", help="Of a CSV file. Default: detected."),
        click.option("--sheet", metavar="NAME", help="Of a workbook. Default: the longest."),
        click.option(
            "--interval",
            metavar="DURATION",
            callback=_make_parser_callback("parse_duration"),
            help="Between rows, if there is no time column. Default: 1s.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def open_progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a progress callback. The bar is displayed only on a terminal."""
    bar_format = "{desc} {percentage:3.0f}% {bar} {remaining} left"
    with tqdm(total=1.0, bar_format=bar_format, disable=None, leave=False) as bar:

        def update_progress(step: str, fraction: float) -> None:
            if not bar.disable:
                if step != bar.desc:
                    bar.set_description_str(step, refresh=False)
                    bar.reset()
                bar.update(min(fraction, 1.0) - bar.n)

        yield update_progress


@click.command()
@click.argument("file", type=_INPUT_PATH)
@click.option("--config", type=_INPUT_PATH, help="Use its settings in place of the defaults.")
@click.option("--group", metavar="NAME", help="Whose settings, if the config has several groups.")
@click.option("--asset", metavar="NAME", help="Whose data, if the file does not say.")
@click.option(
    "--learn",
    metavar="N|DURATION",
    callback=_make_parser_callback("parse_learn"),
    help="How much of the start is healthy: 5000 readings, or 24h.",
)
@click.option("--frozen", is_flag=True, help="Never refit the first model.")
@click.option("--label", metavar="COL", help="A 0/1 column to be judged against.")
@click.option("--scores", metavar="OUT.csv", type=_OUTPUT_PATH, help="Write a line per reading.")
@click.option("--report", metavar="OUT.html", type=_OUTPUT_PATH, help="Write a page with charts.")
@add_file_options
def replay(
    file: Path,
    config: Path | None,
    group: str | None,
    learn: Any,
    frozen: bool,
    scores: Path | None,
    report: Path | None,
    **options: Any,
) -> None:
    """Show the alarms that a history file or a capture would have raised.

    FILE is a wide or long table (CSV, xlsx or Parquet), or a capture of MQTT messages.
    """
    # Parsing is a small part of the run time, and each additional thread increases memory use.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")

    if config and any(
        output and output.exists() and output.samefile(config) for output in (scores, report)
    ):
        raise InputError("--scores or --report would overwrite the config: name another file")
    loaded = load_settings(config, require_topics=False) if config else None
    if loaded is None and is_capture(file):
        loaded = _discover_settings(file)
        topics = ", ".join(
            topic for group_settings in loaded.groups.values() for topic in group_settings.topic
        )
        click.echo(f"No --config: reading {topics!r} as `discover` would propose.", err=True)
    settings = build_replay_settings(loaded, group, learn, frozen=frozen)
    with open_progress_bar() as progress:
        summary = replay_file(
            file,
            settings,
            FileOptions(**options),
            scores_path=scores,
            report_path=report,
            progress=progress,
        )
    click.echo(summary)


def _discover_settings(capture: Path) -> Settings:
    traffic = TrafficSample()
    for message in read_capture(capture):
        traffic.add(message)
    try:
        return parse_settings(propose_config(traffic, Settings()), capture)
    except OperationError as error:
        raise InputError(f"{capture}: {error}") from error


COMMANDS = [replay]
