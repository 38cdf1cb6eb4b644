"""Saves and restores Sparkplug births, and tracks the assets whose births are missing."""

from collections.abc import Iterable, Iterator, Mapping

from ocsvm_monitor.engine.views import AssetStatus
from ocsvm_monitor.ingest.decoder import Decoder
from ocsvm_monitor.ingest.drops import NO_BIRTH_REASON
from ocsvm_monitor.ingest.samples import Samples

BIRTHS = "births"
MIN_SAVE_INTERVAL_SECONDS = 1.0  # after a birth or a death
MAX_SAVE_INTERVAL_SECONDS = 300.0  # for the sequence numbers


class BirthStore:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._save_times: dict[str, float] = {}
        self._unreadable_assets: set[str] = set()

    def list_owners(self) -> list[str]:
        return [f"{group}/" for group in self._decoder.get_stateful_formats()]

    def dump_part(self, owner: str) -> bytes:
        return self._decoder.get_stateful_formats()[owner.removesuffix("/")].dump_state()

    def load_part(self, group: str, parts: Mapping[str, bytes]) -> None:
        if BIRTHS in parts and (reader := self._decoder.get_stateful_formats().get(group)):
            reader.load_state(parts[BIRTHS])

    def set_connection_time(self, connection_time: float) -> None:
        for reader in self._decoder.get_stateful_formats().values():
            reader.connection_time = connection_time

    def take_due_owners(self, now: float) -> Iterator[str]:
        """Yields the owners whose `births` part must be saved at monotonic time `now`."""
        for group, reader in self._decoder.get_stateful_formats().items():
            interval = (
                MIN_SAVE_INTERVAL_SECONDS if reader.has_changed else MAX_SAVE_INTERVAL_SECONDS
            )
            if now - self._save_times.setdefault(group, now) >= interval:
                self._save_times[group], reader.has_changed = now, False
                yield f"{group}/"

    def record_samples(self, tables: Iterable[Samples], max_asset_count: int) -> None:
        on_change = [table for table in tables if table.on_change and not table.retained]
        if not (self._unreadable_assets or any(table.unreadable for table in on_change)):
            return
        rows = sorted(
            (order, f"{table.group}/{table.assets[index]}", table.unreadable)
            for table in on_change
            for order, index in zip(table.order.tolist(), table.asset.tolist(), strict=True)
        )
        for name, is_unreadable in {name: flag for _, name, flag in rows}.items():
            if not is_unreadable:
                self._unreadable_assets.discard(name)
            elif len(self._unreadable_assets) < max_asset_count:
                self._unreadable_assets.add(name)

    def annotate_status(self, status: AssetStatus) -> AssetStatus:
        if status.name in self._unreadable_assets and status.state != "failed":
            return status._replace(state="stale", reason=NO_BIRTH_REASON)
        return status
