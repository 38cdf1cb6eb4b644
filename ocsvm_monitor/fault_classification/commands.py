"""The `name-fault` command and its `rollback`. Each command returns the text of its response."""

from collections import Counter
from datetime import UTC, datetime

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.fault_classification.episodes import Episode
from ocsvm_monitor.fault_classification.labels import MAX_LABELS_PER_FAULT, Label, LabelChange
from ocsvm_monitor.fault_classification.service import (
    FaultClassificationService,
    GroupState,
    get_group_name,
)


def add_label(
    service: FaultClassificationService, name: str, raw_name: str, alarm_number: int
) -> str:
    episode, old_label = _select_alarm(service, name, alarm_number)
    group = _get_group_state(service, name)
    fault = group.label_store.normalize_fault_name(raw_name, old_label)
    new_label = Label(name, fault, service.episode_log.snapshot_episode(name, episode))
    evicted = group.label_store.replace(name, old_label, new_label)
    service.groups[get_group_name(name)] = group
    service.handle_label_change(get_group_name(name))
    previous_note = f" It was {old_label.fault}." if old_label and old_label.fault != fault else ""
    label_count = len(group.label_store.find_by_fault(fault))
    response = (
        f"Named {_format_alarm(episode)} on {name}: {fault}.{previous_note}"
        f" Alarms with this name: {label_count}."
    )
    if sum(entry.alarm.end is None for entry in service.episode_log.episodes.get(name, ())) > 1:
        response += " More alarms stand: see --list, and name them with --alarm."
    if evicted:
        response += (
            f" A fault keeps {MAX_LABELS_PER_FAULT}, so the label of"
            f" {_format_alarm(evicted[0].episode)} on {evicted[0].asset} has made room."
        )
    return response


def remove_label(service: FaultClassificationService, name: str, alarm_number: int) -> str:
    episode, old_label = _select_alarm(service, name, alarm_number)
    if old_label is None:
        raise InputError(f"There is no label on {_format_alarm(episode)} on {name}. See --list")
    _get_group_state(service, name).label_store.replace(name, old_label, None)
    service.handle_label_change(get_group_name(name))
    return f"Removed the name {old_label.fault} from {_format_alarm(episode)} on {name}."


def format_alarm_list(service: FaultClassificationService, name: str) -> str:
    lines = []
    for alarm_number, (episode, alarm_label) in enumerate(list_alarms(service, name), 1):
        is_active = episode.alarm.end is None and service.episode_log.find_episode(
            name, episode.alarm
        )
        label_text = f"named {alarm_label.fault}" if alarm_label else "no label"
        lines.append(
            f"{alarm_number}. {_format_alarm(episode)}{', standing' if is_active else ''}"
            f" ({label_text}): {episode.alarm.describe()}"
        )
    lines = lines or [f"{name} has had no alarm."]
    group = _get_group_state(service, name)
    for fault in sorted({entry.fault for entry in group.label_store.labels}):
        assets = Counter(entry.asset for entry in group.label_store.find_by_fault(fault))
        asset_counts = ", ".join(f"{count} on {asset}" for asset, count in assets.items())
        lines.append(f"Labels of {fault}: {asset_counts}")
    if group.needs_training:
        lines.append(group.training_error or "The latest labels are still being learned.")
    return "\n".join(lines)


def get_latest_change(service: FaultClassificationService, name: str) -> LabelChange | None:
    return _get_group_state(service, name).label_store.get_latest_change(name)


def get_labelled_start_times(service: FaultClassificationService, name: str) -> set[float]:
    """The start times of the asset's labelled anomalies."""
    keys = (
        entry.key
        for entry in _get_group_state(service, name).label_store.labels
        if entry.asset == name
    )
    return {start for _, kind, start in keys if kind == "anomaly"}


def adjust_later_command_count(
    service: FaultClassificationService, change: LabelChange, command_count: int
) -> None:
    """Count engine commands that ran after `change`: 1 for an executed one, -1 for an undo."""
    change.later_command_count += command_count
    service.handle_label_change(get_group_name(change.asset))


def undo_change(service: FaultClassificationService, change: LabelChange) -> str:
    _get_group_state(service, change.asset).label_store.undo(change)
    service.handle_label_change(get_group_name(change.asset))
    return f"Undid name-fault on {change.asset}."


def list_alarms(
    service: FaultClassificationService, name: str
) -> list[tuple[Episode, Label | None]]:
    """The alarms that can be labelled: active ones oldest first, then cleared ones newest first.

    The oldest active alarm is the most likely cause of the others.
    """
    labels = {
        entry.episode.key: entry
        for entry in _get_group_state(service, name).label_store.labels
        if entry.asset == name
    }
    recent = {episode.key: episode for episode in service.episode_log.episodes.get(name, ())}
    episodes = {key: entry.episode for key, entry in labels.items()} | recent

    def get_sort_key(episode: Episode) -> tuple[bool, float]:
        is_active = episode.alarm.end is None and episode.key in recent
        return not is_active, episode.alarm.start if is_active else -episode.alarm.start

    return [
        (episode, labels.get(episode.key))
        for episode in sorted(episodes.values(), key=get_sort_key)
    ]


def _select_alarm(
    service: FaultClassificationService, name: str, alarm_number: int
) -> tuple[Episode, Label | None]:
    if not (entries := list_alarms(service, name)):
        raise InputError(f"{name} has had no alarm that could be named")
    if not 1 <= alarm_number <= len(entries):
        raise InputError(f"--alarm must be from 1 to {len(entries)} for {name}. See --list")
    return entries[alarm_number - 1]


def _get_group_state(service: FaultClassificationService, name: str) -> GroupState:
    return service.groups.get(get_group_name(name)) or GroupState()


def _format_alarm(episode: Episode) -> str:
    start = datetime.fromtimestamp(episode.alarm.start, UTC)
    return f"the {episode.alarm.kind} alarm of {start:%Y-%m-%d %H:%M:%S} UTC"
