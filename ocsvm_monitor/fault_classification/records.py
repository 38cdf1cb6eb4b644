"""The stored form of episodes and labels. Field names are the stored keys: rename none of them."""

from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.alarms import restore_alarm, store_alarm
from ocsvm_monitor.engine.persistence.codec import check_floats, decode, encode, require_valid
from ocsvm_monitor.fault_classification.episodes import Episode, Prediction
from ocsvm_monitor.fault_classification.features import FEATURE_COUNT
from ocsvm_monitor.fault_classification.labels import Label, LabelChange, LabelStore
from ocsvm_monitor.numerics.segments import Array


class StoredEpisode(schema.Stored, kw_only=True):
    alarm: schema.Alarm
    signals: tuple[str, ...]
    windows: Array
    """windows x signals x features."""
    stride: int
    guessed_fault: str | None = None
    guess_probability: float | None = None
    announced_fault: str | None = None


class EpisodesPart(schema.Stored, kw_only=True, tag="episodes"):
    episodes: list[StoredEpisode]


class StoredLabel(schema.Stored, kw_only=True):
    asset: str
    fault: str
    episode: StoredEpisode


class StoredChange(schema.Stored, kw_only=True):
    asset: str
    added: tuple[str, str, float] | None
    """The asset, and the alarm's kind and start time."""
    removed: list[StoredLabel]
    later_command_count: int


class LabelsPart(schema.Stored, kw_only=True, tag="labels"):
    labels: list[StoredLabel]
    changes: list[StoredChange]
    revision: int


def encode_episodes(episodes: list[Episode]) -> bytes:
    return encode(EpisodesPart(episodes=list(map(_store_episode, episodes))))


def decode_episodes(data: bytes) -> list[Episode]:
    return list(map(_restore_episode, decode(data, EpisodesPart).episodes))


def encode_labels(label_store: LabelStore) -> bytes:
    changes = [
        StoredChange(
            asset=change.asset,
            added=change.added,
            removed=list(map(_store_label, change.removed)),
            later_command_count=change.later_command_count,
        )
        for change in label_store.changes
    ]
    labels = list(map(_store_label, label_store.labels))
    return encode(LabelsPart(labels=labels, changes=changes, revision=label_store.revision))


def decode_labels(data: bytes) -> LabelStore:
    stored = decode(data, LabelsPart)
    changes = [
        LabelChange(
            asset=change.asset,
            added=change.added,
            removed=list(map(_restore_label, change.removed)),
            later_command_count=change.later_command_count,
        )
        for change in stored.changes
    ]
    labels = list(map(_restore_label, stored.labels))
    return LabelStore(labels=labels, changes=changes, revision=stored.revision)


def _store_episode(episode: Episode) -> StoredEpisode:
    prediction = episode.prediction
    return StoredEpisode(
        alarm=store_alarm(episode.alarm),
        signals=episode.signals,
        windows=episode.windows,
        stride=episode.stride,
        guessed_fault=prediction.fault if prediction else None,
        guess_probability=prediction.probability if prediction else None,
        announced_fault=episode.announced_fault,
    )


def _restore_episode(stored: StoredEpisode) -> Episode:
    require_valid(stored.stride > 0, "episode stride")
    fault = stored.guessed_fault
    return Episode(
        alarm=restore_alarm(stored.alarm),
        signals=stored.signals,
        windows=check_floats(stored.windows, "episode", None, len(stored.signals), FEATURE_COUNT),
        stride=stored.stride,
        prediction=None if fault is None else Prediction(fault, stored.guess_probability),
        announced_fault=stored.announced_fault,
    )


def _store_label(label: Label) -> StoredLabel:
    return StoredLabel(asset=label.asset, fault=label.fault, episode=_store_episode(label.episode))


def _restore_label(stored: StoredLabel) -> Label:
    return Label(asset=stored.asset, fault=stored.fault, episode=_restore_episode(stored.episode))
