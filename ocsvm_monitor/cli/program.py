"""The root command: registers the commands, and maps errors to exit codes."""

from importlib import import_module
from typing import Any

import click

from ocsvm_monitor.errors import InputError, OperationError

# Each of these modules lists its click commands in COMMANDS.
COMMAND_MODULES = (
    "run",
    "demo",
    "check",
    "discover",
    "decode",
    "replay",
    "status",
    "operate",
    "backup",
)


class _InvalidInputError(click.ClickException):
    exit_code = 2


class _ErrorHandlingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _InvalidInputError(str(error)) from error
        except BrokenPipeError:
            raise  # click exits silently when the read end of a pipe is closed
        except OperationError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            details = filter(None, (error.filename, error.strerror or error))
            raise click.ClickException(": ".join(map(str, details))) from error


@click.group(cls=_ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ocsvm-monitor")
def program() -> None:
    """Learn each machine's healthy baseline from MQTT, and raise alarms in Prometheus."""


for _module in COMMAND_MODULES:
    for _command in import_module(f"ocsvm_monitor.cli.{_module}").COMMANDS:
        program.add_command(_command)
