"""A group's trained classifier, stored as plain arrays so that prediction needs no scikit-learn.

The structs are serialised by field name. `field(name=...)` preserves the stored keys.
"""

import msgspec
import numpy as np

from ocsvm_monitor.estimators.arrays import Floats, Indices
from ocsvm_monitor.fault_classification import features
from ocsvm_monitor.fault_classification.episodes import UNKNOWN_FAULT, Episode, Prediction

# A fault is identified by its direction, since its magnitude varies. Magnitude only breaks ties.
MAGNITUDE_WEIGHT = 0.5
# Per feature of two unit patterns. A larger difference means that only one has the symptom.
MAX_FEATURE_DIFFERENCE = 0.4


class OneVsRestSvm(msgspec.Struct, frozen=True):
    """One RBF support vector machine per fault, trained against all other faults."""

    support_vectors: np.ndarray = msgspec.field(name="vectors")
    weights: np.ndarray
    """Support vectors x faults."""
    intercepts: np.ndarray
    gamma: float

    def compute_decision_values(self, inputs: Floats) -> Floats:
        """Returns inputs x faults. Extra input columns are signals that no label contains."""
        kernel = np.exp(-self.gamma * compute_squared_distances(inputs, self.support_vectors))
        return np.asarray(kernel @ self.weights + self.intercepts)


class PatternIndex(msgspec.Struct, frozen=True):
    """Unit patterns of the labelled episodes, and of their first windows."""

    vectors: np.ndarray
    fault_indices: np.ndarray = msgspec.field(name="fault")
    max_window_counts: np.ndarray = msgspec.field(name="span")
    """A pattern applies only to episodes of at most this many windows."""
    min_similarity: np.ndarray = msgspec.field(name="least")
    """The cosine similarity from which an episode matches the pattern."""

    def find_similar_faults(self, pattern: Floats, window_count: int) -> Indices:
        """Indices of the candidate faults. Extra entries of `pattern` are unlabelled signals."""
        known_part, unseen_part = np.split(pattern, [self.vectors.shape[1]])
        similar = np.flatnonzero(
            (self.vectors @ known_part >= self.min_similarity)
            & (self.max_window_counts >= window_count)
        )
        differences = np.abs(self.vectors[similar] - known_part).max(
            axis=1, initial=unseen_part.max(initial=0)
        )
        return np.unique(self.fault_indices[similar[differences <= MAX_FEATURE_DIFFERENCE]])


class Classifier(msgspec.Struct, frozen=True):
    faults: tuple[str, ...]
    signals: tuple[str, ...]
    patterns: PatternIndex
    svm: OneVsRestSvm | None = msgspec.field(name="machines")
    """None while there is only one fault."""
    platt: np.ndarray
    """Per fault, the slope and offset of Platt's sigmoid. NaN if it is not calibrated."""

    def predict(self, episode: Episode) -> Prediction:
        signal_order = tuple(dict.fromkeys((*self.signals, *episode.signals)))
        rows = features.align_to_signals(episode.windows, episode.signals, signal_order)
        candidates = self.patterns.find_similar_faults(
            features.compute_pattern(rows), episode.window_count
        )
        if not len(candidates):
            return Prediction(UNKNOWN_FAULT)
        if self.svm is None:
            return Prediction(self.faults[0])
        decisions = self.svm.compute_decision_values(compute_svm_inputs(rows))
        best = int(candidates[decisions.mean(axis=0)[candidates].argmax()])
        slope, offset = self.platt[best]
        probability = float(np.mean(1 + np.tanh((slope * decisions[:, best] + offset) / 2)) / 2)
        return Prediction(
            self.faults[best], round(probability, 2) if probability == probability else None
        )


def compute_svm_inputs(rows: Floats) -> Floats:
    """Per window, the log magnitude followed by the unit direction."""
    magnitude = np.log1p(np.linalg.norm(rows, axis=1))
    return np.column_stack([MAGNITUDE_WEIGHT * magnitude, features.normalize_rows(rows)])


def compute_squared_distances(rows: Floats, others: Floats) -> Floats:
    products = rows[:, : others.shape[1]] @ others.T
    squares = (rows**2).sum(axis=1)[:, None] + np.einsum("ij,ij->i", others, others)
    return np.asarray(np.maximum(squares - 2 * products, 0))
