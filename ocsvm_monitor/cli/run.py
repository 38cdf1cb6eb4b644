"""`run`: the daemon."""

from pathlib import Path

import click

lazy from ocsvm_monitor.daemon.logs import log_to_stderr
lazy from ocsvm_monitor.daemon.main import run_daemon


@click.command()
@click.option("--config", "-c", required=True, type=click.Path(path_type=Path), help="YAML config.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
    help="The least that is logged, on standard error.",
)
def run(config: Path, log_level: str) -> None:
    """Run the monitor. SIGHUP reloads the config; SIGTERM or Ctrl-C saves and stops."""
    log_to_stderr(log_level)
    run_daemon(config)


COMMANDS: list[click.Command] = [run]
