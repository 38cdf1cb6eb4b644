"""The interface of a format whose state must survive a restart."""

from abc import abstractmethod
from collections.abc import Callable

from ocsvm_monitor.ingest.formats.base import Format
from ocsvm_monitor.ingest.routes import Route


class StatefulFormat(Format):
    create_routes: Callable[[str], list[Route]]
    """Returns the group's routes for a live message on a topic. Set by the router."""
    connection_time = 0.0
    """Epoch seconds. Messages before this time may have been lost."""
    has_changed = False
    """Whether the state must be saved promptly. The caller resets it."""

    @abstractmethod
    def dump_state(self) -> bytes: ...

    @abstractmethod
    def load_state(self, data: bytes) -> None:
        """Raises an exception, with nothing changed, if `data` is invalid."""
