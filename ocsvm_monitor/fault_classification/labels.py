"""The operators' labels of a group's alarms, with their undo history."""

import msgspec

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.fault_classification.episodes import UNKNOWN_FAULT, Episode

MAX_FAULTS = 32
MAX_LABELS_PER_FAULT = 10
MAX_NAME_LENGTH = 80  # characters
MAX_UNDOS_PER_ASSET = 5
MAX_UNDOS_PER_GROUP = 100


class Label(msgspec.Struct, frozen=True):
    asset: str
    fault: str
    episode: Episode

    @property
    def key(self) -> tuple[str, str, float]:
        return self.asset, *self.episode.key


class LabelChange(msgspec.Struct):
    asset: str
    added: tuple[str, str, float] | None
    removed: list[Label]
    later_command_count: int = 0
    """The number of later engine commands on the asset, which must be undone first."""


class LabelStore(msgspec.Struct):
    labels: list[Label] = []
    """Oldest first."""
    changes: list[LabelChange] = []
    revision: int = 0

    def normalize_fault_name(self, raw_name: str, old_label: Label | None) -> str:
        """Case and whitespace are not significant. A known fault keeps its first spelling."""
        fault = " ".join(raw_name.split())
        if not fault or len(fault) > MAX_NAME_LENGTH or not fault.isprintable():
            raise InputError(
                f"A fault's name must have 1 to {MAX_NAME_LENGTH} printable characters"
            )
        if fault.casefold() == UNKNOWN_FAULT:
            raise InputError(
                f"{UNKNOWN_FAULT} is kept for faults with no label. Use --remove for that"
            )
        known_names = {
            label.fault.casefold(): label.fault for label in self.labels if label is not old_label
        }
        if fault.casefold() not in known_names and len(known_names) >= MAX_FAULTS:
            raise InputError(f"A group may have {MAX_FAULTS} faults: use or remove one of them")
        return known_names.get(fault.casefold(), fault)

    def find_by_fault(self, fault: str) -> list[Label]:
        return [label for label in self.labels if label.fault == fault]

    def replace(self, asset: str, old_label: Label | None, new_label: Label | None) -> list[Label]:
        """Returns the labels that were evicted by the limit per fault."""
        same_fault_labels = (
            [label for label in self.find_by_fault(new_label.fault) if label is not old_label]
            if new_label
            else []
        )
        evicted = same_fault_labels[: 1 - MAX_LABELS_PER_FAULT]
        removed = [*evicted, old_label] if old_label else evicted
        self._update_labels({label.key for label in removed}, [new_label] if new_label else [])
        self._remove_changes(self._get_changes(asset)[: 1 - MAX_UNDOS_PER_ASSET])
        self.changes = [
            *self.changes,
            LabelChange(asset, new_label.key if new_label else None, removed),
        ]
        del self.changes[:-MAX_UNDOS_PER_GROUP]
        return evicted

    def get_latest_change(self, asset: str) -> LabelChange | None:
        return next(reversed(self._get_changes(asset)), None)

    def undo(self, change: LabelChange) -> None:
        self._remove_changes([change])
        self._update_labels({change.added} if change.added else set(), change.removed)

    def discard_changes(self, asset: str) -> None:
        self._remove_changes(self._get_changes(asset))

    def rename(self, asset: str, new_name: str) -> None:
        def rename_labels(labels: list[Label]) -> list[Label]:
            return [
                Label(new_name, label.fault, label.episode) if label.asset == asset else label
                for label in labels
            ]

        self.labels = rename_labels(self.labels)
        for change in self.changes:
            change.removed = rename_labels(change.removed)
            if change.asset == asset:
                change.asset = new_name
                change.added = change.added and (new_name, *change.added[1:])

    def _get_changes(self, asset: str) -> list[LabelChange]:
        return [change for change in self.changes if change.asset == asset]

    def _remove_changes(self, changes: list[LabelChange]) -> None:
        self.changes = [
            change for change in self.changes if not any(change is removed for removed in changes)
        ]

    def _update_labels(self, removed_keys: set[tuple[str, str, float]], added: list[Label]) -> None:
        removed_keys = removed_keys | {label.key for label in added}
        self.labels = [*(label for label in self.labels if label.key not in removed_keys), *added]
        self.revision += 1
