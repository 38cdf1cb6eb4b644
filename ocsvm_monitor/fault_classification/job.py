"""The training job that the daemon sends to the fit process, and its result."""

from typing import NamedTuple

from ocsvm_monitor.fault_classification.episodes import Episode
from ocsvm_monitor.fault_classification.model import Classifier

# Lazy, so that only the fit process loads scikit-learn, which is an optional dependency.
lazy from ocsvm_monitor.fault_classification.training import train_classifier

MISSING_EXTRA_MESSAGE = (
    "Labels are kept, but to learn from them the monitor needs an extra:"
    " pip install 'ocsvm-monitor[naming]'"
)


class TrainingRequest(NamedTuple):
    group: str
    revision: int
    examples: list[tuple[str, Episode]]


class TrainingResult(NamedTuple):
    classifier: Classifier | None
    error_message: str = ""


def run_training(request: TrainingRequest) -> TrainingResult:
    """Never raises. Call it only in the fit process, because it imports scikit-learn."""
    try:
        return TrainingResult(train_classifier(request.examples))
    except ImportError:
        return TrainingResult(None, MISSING_EXTRA_MESSAGE)
    except Exception as error:
        return TrainingResult(None, f"The labels could not be learned: {error!r}")
