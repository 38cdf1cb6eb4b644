"""The `demo` command."""

import click

lazy from ocsvm_monitor.daemon.logs import log_to_stderr
lazy from ocsvm_monitor.demo.scenario import run_demo


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=10883,
    show_default=True,
    help="For the status page and the metrics. If it is busy, a free one is taken.",
)
def demo(port: int) -> None:
    """Watch a simulated plant, in which a fault becomes an alarm. It needs no broker."""
    log_to_stderr("warning")
    run_demo(port, click.echo)


COMMANDS: list[click.Command] = [demo]
