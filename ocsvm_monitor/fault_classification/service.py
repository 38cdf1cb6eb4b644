"""The interface of fault classification. It consumes the engine's output. Not thread-safe."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace

import msgspec

from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.engine.output_buffer import Output
from ocsvm_monitor.engine.persistence import codec
from ocsvm_monitor.engine.views import Alarm, AlarmEvent, AssetDetail, AssetStatus
from ocsvm_monitor.fault_classification import records
from ocsvm_monitor.fault_classification.episode_recorder import EpisodeLog
from ocsvm_monitor.fault_classification.episodes import Episode
from ocsvm_monitor.fault_classification.job import TrainingRequest, TrainingResult
from ocsvm_monitor.fault_classification.labels import Label, LabelStore
from ocsvm_monitor.fault_classification.model import Classifier
from ocsvm_monitor.fault_classification.views import ClassifiedAlarm

EPISODES, LABELS, CLASSIFIER = "episodes", "labels", "classifier"
"""The stored parts. EPISODES belongs to an asset; the others to a group, under `GROUP/`."""
PARTS = EPISODES, LABELS, CLASSIFIER
MAX_PREDICTIONS_PER_ITERATION = 20  # an alarm flood or a new classifier must not delay scoring
RETRY_SECONDS = 600.0


class TrainedClassifier(msgspec.Struct, frozen=True):
    revision: int = 0
    """The revision of the labels that it was trained on."""
    classifier: Classifier | None = None


@dataclass
class GroupState:
    label_store: LabelStore = field(default_factory=LabelStore)
    trained: TrainedClassifier = field(default_factory=TrainedClassifier)
    label_by_key: dict[tuple[str, str, float], Label] = field(default_factory=dict)
    training_error: str = ""
    """Why the latest training failed."""
    next_training_time: float = -float("inf")
    is_training: bool = False

    @property
    def needs_training(self) -> bool:
        return self.trained.revision != self.label_store.revision


def get_group_name(name: str) -> str:
    return AssetId.parse(name).group


class FaultClassificationService:
    def __init__(self) -> None:
        self.episode_log = EpisodeLog()
        self.groups: dict[str, GroupState] = {}
        """The groups that have ever had a label."""
        self._pending_predictions: dict[int, tuple[str, Episode]] = {}
        self._changed: dict[str, set[str]] = defaultdict(set)

    def observe(self, output: Output) -> list[AlarmEvent]:
        """Returns the output's alarm events, annotated with fault names."""
        cause_updates = output.cause_updates.items()
        self._queue_predictions(
            self.episode_log.observe(output.alarms, output.scores, cause_updates)
        )
        events = [
            replace(event, alarm=self._annotate_alarm(event.name, event.alarm))
            for event in output.alarms
        ]
        for name in output.forgotten_names:
            self.episode_log.remove_asset(name)
            self._changed.pop(name, None)
            group = self.groups.get(get_group_name(name))
            if group and group.label_store.get_latest_change(name):
                group.label_store.discard_changes(name)
                self.handle_label_change(get_group_name(name))
        return events

    def classify_pending(self) -> list[tuple[str, ClassifiedAlarm]]:
        """Classify some pending episodes. Returns the active alarms whose fault name changed."""
        renamed = []
        for key in list(itertools.islice(self._pending_predictions, MAX_PREDICTIONS_PER_ITERATION)):
            name, episode = self._pending_predictions.pop(key)
            if self.episode_log.find_episode(name, episode.alarm) is not episode:
                continue
            classifier = self.groups[get_group_name(name)].trained.classifier
            episode.prediction = classifier.predict(episode) if classifier else None
            alarm = self._annotate_alarm(name, episode.alarm)
            if alarm.fault != episode.announced_fault:
                episode.announced_fault = alarm.fault
                self.episode_log.changed_assets.add(name)
                renamed += [(name, alarm)] * (alarm.end is None)
        return renamed

    def annotate_status(self, status: AssetStatus) -> AssetStatus:
        if not status.alarms:
            return status
        return status._replace(
            alarms=tuple(self._annotate_alarm(status.name, alarm) for alarm in status.alarms)
        )

    def annotate_detail(self, detail: AssetDetail) -> AssetDetail:
        history = tuple(self._annotate_alarm(detail.status.name, alarm) for alarm in detail.history)
        return replace(detail, status=self.annotate_status(detail.status), history=history)

    def take_training_request(self, monotonic: float) -> TrainingRequest | None:
        for group_name, group in self.groups.items():
            if (
                group.needs_training
                and not group.is_training
                and monotonic >= group.next_training_time
            ):
                examples = [(label.fault, label.episode) for label in group.label_store.labels]
                request = TrainingRequest(group_name, group.label_store.revision, examples)
                if examples:
                    group.is_training = True
                    return request
                self.apply_training_result(request, TrainingResult(None), monotonic)
        return None

    def apply_training_result(
        self, request: TrainingRequest, result: TrainingResult, monotonic: float
    ) -> bool:
        """Returns whether `result` has an error that differs from the group's previous one."""
        group = self.groups[request.group]
        is_new_error = result.error_message not in ("", group.training_error)
        group.is_training, group.training_error = False, result.error_message
        if result.error_message:
            # The old classifier may predict faults whose labels have since been removed.
            group.trained = TrainedClassifier(revision=-1)
            if request.revision == group.label_store.revision:
                group.next_training_time = monotonic + RETRY_SECONDS
        else:
            group.trained = TrainedClassifier(request.revision, result.classifier)
        self._changed[f"{request.group}/"].add(CLASSIFIER)
        self._queue_active_episodes(request.group)
        return is_new_error

    def handle_label_change(self, group_name: str) -> None:
        group = self.groups[group_name]
        group.label_by_key = {label.key: label for label in group.label_store.labels}
        group.next_training_time = -float("inf")
        self._changed[f"{group_name}/"].add(LABELS)
        self._queue_active_episodes(group_name)

    def rename(self, name: str, new_name: str) -> None:
        """Call before `observe` gets the same command's output. Labels stay in their group."""
        self.episode_log.rename(name, new_name)
        group_name = get_group_name(name)
        if group_name == get_group_name(new_name) and (group := self.groups.get(group_name)):
            group.label_store.rename(name, new_name)
            self.handle_label_change(group_name)

    def take_changed_parts(self) -> dict[str, set[str]]:
        """The parts that should be saved now, by owner."""
        changed, self._changed = self._changed, defaultdict(set)
        while self.episode_log.changed_assets:
            changed[self.episode_log.changed_assets.pop()].add(EPISODES)
        return changed

    def dump(self, name: str, part: str) -> bytes:
        if part == EPISODES:
            return records.encode_episodes(self.episode_log.episodes.get(name, []))
        group = self.groups[get_group_name(name)]
        return (
            records.encode_labels(group.label_store)
            if part == LABELS
            else codec.encode(group.trained)
        )

    def load(self, name: str, part: str, data: bytes) -> None:
        """Raises InputError if `data` cannot be decoded."""
        if part == EPISODES:
            self.episode_log.episodes[name] = records.decode_episodes(data)
            return
        group = self.groups.setdefault(get_group_name(name), GroupState())
        if part == CLASSIFIER:
            group.trained = codec.decode(data, TrainedClassifier)
        else:
            group.label_store = records.decode_labels(data)
            group.label_by_key = {label.key: label for label in group.label_store.labels}

    def _queue_active_episodes(self, group_name: str) -> None:
        self._queue_predictions(
            [
                entry
                for entry in self.episode_log.get_active_episodes()
                if get_group_name(entry[0]) == group_name
            ]
        )

    def _queue_predictions(self, episodes: list[tuple[str, Episode]]) -> None:
        for name, episode in episodes:
            if get_group_name(name) in self.groups and len(episode.windows):
                self._pending_predictions[id(episode)] = name, episode

    def _annotate_alarm(self, name: str, alarm: Alarm) -> ClassifiedAlarm:
        alarm_fields = alarm.kind, alarm.start, alarm.causes, alarm.end, alarm.escalations
        if group := self.groups.get(get_group_name(name)):
            if label := group.label_by_key.get((name, alarm.kind, alarm.start)):
                return ClassifiedAlarm(*alarm_fields, label.fault, None, "operator")
            episode = self.episode_log.find_episode(name, alarm)
            if episode and (prediction := episode.prediction):
                return ClassifiedAlarm(
                    *alarm_fields, prediction.fault, prediction.probability, "model"
                )
        return ClassifiedAlarm(*alarm_fields)
