"""User options that resolve ambiguities in a history file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

from ocsvm_monitor.errors import InputError

type DateOrder = Literal["dmy", "mdy"]

type ProgressCallback = Callable[[str, float], None]
"""Called with the name of the current step and its completed fraction."""


def ignore_progress(step: str, fraction: float) -> None:
    """The default progress callback, which does nothing."""


@dataclass(frozen=True)
class FileOptions:
    """Each field is the command-line option of the same name. None means infer from the file."""

    timezone: str | None = None
    ignore: tuple[str, ...] = ()
    label: str | None = None
    time_column: str | None = None
    asset_column: str | None = None
    signal_column: tuple[str, ...] = ()
    value_column: tuple[str, ...] = ()
    quality_column: tuple[str, ...] = ()
    good_quality: tuple[str, ...] = ()
    asset: str | None = None
    """The asset name to use if the file contains none."""
    date_order: DateOrder | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    interval: float | None = None
    """Seconds between the rows of a file that has no time column."""

    def __post_init__(self) -> None:
        if self.interval is not None and self.interval <= 0:
            raise InputError("--interval must be above zero")
        try:
            if self.timezone is not None:
                ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError) as error:
            raise InputError(
                f"--timezone: {self.timezone!r} is not a zone. Write one such as Europe/Berlin"
            ) from error
