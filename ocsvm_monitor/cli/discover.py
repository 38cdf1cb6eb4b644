"""`discover`: subscribe to a broker, and print a config for the messages received."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
lazy import logging

import click
lazy from pydantic import ValidationError
lazy from tqdm import tqdm

from ocsvm_monitor.cli.terminal import escape_control_characters
from ocsvm_monitor.errors import OperationError
lazy from ocsvm_monitor.config.load import load_settings
lazy from ocsvm_monitor.config.patterns import compile_topic_pattern
lazy from ocsvm_monitor.config.settings import Mqtt, Settings
lazy from ocsvm_monitor.discovery.proposal import propose_config
lazy from ocsvm_monitor.discovery.sampler import TrafficSample, receive_messages
lazy from ocsvm_monitor.ingest.capture import format_message

MAX_SECONDS = 7 * 86400


@click.command()
@click.option("--url", help="The broker, such as mqtt://localhost:1883.")
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="Take the broker and its login from this file. It needs only the mqtt section.",
)
@click.option(
    "--topic",
    "topics",
    multiple=True,
    default=["#"],
    show_default=True,
    help="Listen only to this. May be given several times.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, MAX_SECONDS, min_open=True),
    default=30,
    show_default=True,
    help="How long to listen. Ctrl-C ends it sooner.",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="CAPTURE",
    help="Also write every message to this file, for decode and replay.",
)
def discover(
    url: str | None, config: Path | None, topics: tuple[str, ...], seconds: float, save: Path | None
) -> None:
    """Listen to a broker, then print a config that works for the messages received.

    It publishes nothing. Save the output with `> monitor.yaml`.
    """
    settings = _load_broker_settings(url, config)
    filters = [compile_topic_pattern(topic).filter for topic in topics]
    if save and config and save.exists() and save.samefile(config):
        raise click.UsageError("--save would overwrite the config: name another file")
    if save and not save.parent.is_dir():
        raise click.BadParameter(f"there is no directory {save.parent}", param_hint="--save")
    traffic = TrafficSample()
    # Opened on the first message, so that a failed attempt does not truncate an existing capture.
    capture = click.open_file(str(save), "w", "utf-8", lazy=True) if save else nullcontext()
    bar_format = "Listening {bar} {n:.0f} of {total:.0f} s{postfix}"
    with (
        capture as file,
        tqdm(total=seconds, bar_format=bar_format, disable=None, leave=False) as bar,
    ):

        def update_progress(elapsed_seconds: float) -> None:
            bar.set_postfix_str(f"{len(traffic.messages_by_topic):,} topics", refresh=False)
            bar.update(elapsed_seconds - bar.n)
            if file and traffic.message_count:
                file.flush()

        messages = receive_messages(settings.mqtt, filters, seconds, update_progress)
        with _add_login_hint(url), closing(messages), suppress(KeyboardInterrupt):
            for message in messages:
                if file:
                    file.write(format_message(message) + "\n")
                traffic.add(message)
    if not traffic.message_count:
        raise OperationError(
            f"Nothing arrived on {', '.join(filters)}. Listen for longer with --seconds, and check "
            "that the broker lets this login read the topic: it may deny that without saying so"
        )
    click.echo(escape_control_characters(propose_config(traffic, settings)).encode(), nl=False)


@contextmanager
def _add_login_hint(url: str | None) -> Iterator[None]:
    """Extend errors that refer to `mqtt` settings, which cannot be given with --url."""
    try:
        yield
    except OperationError as error:
        if url and any(key in str(error) for key in ("password", "_file")):
            raise OperationError(
                f"{error}. Put that in the mqtt section of a file, and give --config for --url"
            ) from error
        raise


def _load_broker_settings(url: str | None, config: Path | None) -> Settings:
    # Suppress the connection's log output: this command reports failures as one error message.
    logging.getLogger("ocsvm_monitor.mqtt").addHandler(logging.NullHandler())
    if config and not url:
        return load_settings(config, require_topics=False)
    if config or not url:
        raise click.UsageError("Name the broker with either --url or --config.")
    try:
        return Settings(mqtt=Mqtt(url=url))
    except ValidationError as error:
        # Use only `msg`: str(error) includes the URL, which may contain a password.
        message = error.errors()[0]["msg"].removeprefix("Value error, ")
        message += " in a file for --config" if "@" in url else ""
        raise click.BadParameter(message, param_hint="--url") from None


COMMANDS: list[click.Command] = [discover]
