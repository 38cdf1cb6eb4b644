"""Deep SVDD (Ruff et al., 2018): a network that maps the baseline close to a fixed centre.

    minimise  mean ‖f(x) − centre‖²  −  log det(Cov f(x) + εI)  +  weight_decay · ‖W − W₀‖²

The first term alone is minimal under hypersphere collapse, where every row maps to the centre. The
network has no biases and no saturating activation, which rules out the trivial collapsed solutions.
The second term rules out the rest: it rises faster than the first falls as any output loses
variance. Weights decay towards their random initial values W₀ and not to 0, so that a feature that
was constant in the baseline still affects the output when it changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta
lazy from scipy.optimize import minimize

from ocsvm_monitor.estimators.arrays import Arrays, Floats
from ocsvm_monitor.estimators.base import Estimator
from ocsvm_monitor.estimators.options import IterationCount, NonNegative

NEGATIVE_SLOPE = 0.1  # Of the leaky ReLU.
# ε. Outputs converge to a variance of 1 − ε. A small ε amplifies directions in which the baseline
# has low variance by chance, and new healthy rows then score too high.
VARIANCE_FLOOR = 0.5
# Without biases the baseline's mean maps to 0. The centre stays this close, so that it is normal.
MAX_CENTRE_NORM = 0.25
MAX_TRAINING_ROWS = 4096  # All rows are ranked, but training uses at most this many.
SCORING_TILE_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Network:
    weights: Sequence[Floats]
    centre: Floats

    def compute_raw_values(self, features: Floats) -> Floats:
        """The negated squared distance from the centre, so that higher is more normal."""
        raw_values = np.empty(len(features))
        for start in range(0, len(features), SCORING_TILE_ROWS):
            tile = slice(start, start + SCORING_TILE_ROWS)
            offset = compute_activations(self.weights, features[tile])[-1] - self.centre
            raw_values[tile] = -np.vecdot(offset, offset)
        return raw_values

    def get_state(self) -> tuple[dict[str, Any], Arrays]:
        layers = {f"layer{i}": weights for i, weights in enumerate(self.weights)}
        return {"layers": list(layers)}, {"centre": self.centre, **layers}


def compute_activations(weights: Sequence[Floats], features: Floats) -> list[Floats]:
    """The input of each layer, followed by the network's output."""
    values = [features]
    for layer in weights[:-1]:
        preactivation = values[-1] @ layer
        values.append(np.maximum(preactivation, NEGATIVE_SLOPE * preactivation, out=preactivation))
    return [*values, values[-1] @ weights[-1]]


@dataclass(frozen=True, eq=False)
class Loss:
    """The module's objective and its gradient, with all weights flattened into one vector."""

    features: Floats
    initial: Network
    weight_decay: float

    def flatten_initial_weights(self) -> Floats:
        return np.concatenate([layer.ravel() for layer in self.initial.weights])

    def unflatten_weights(self, flat_weights: Floats) -> list[Floats]:
        ends = np.cumsum([layer.size for layer in self.initial.weights])[:-1]
        parts = zip(np.split(flat_weights, ends), self.initial.weights, strict=True)
        return [part.reshape(layer.shape) for part, layer in parts]

    def __call__(self, flat_weights: Floats) -> tuple[float, Floats]:
        weights, row_count = self.unflatten_weights(flat_weights), len(self.features)
        *inputs, output = compute_activations(weights, self.features)
        offset, centred = output - self.initial.centre, output - output.mean(axis=0)
        covariance = centred.T @ centred / row_count + VARIANCE_FLOOR * np.eye(output.shape[1])
        displacement = flat_weights - self.flatten_initial_weights()
        loss = np.vdot(offset, offset) / row_count - np.linalg.slogdet(covariance).logabsdet
        output_gradient = (offset - centred @ np.linalg.inv(covariance)) * (2 / row_count)
        gradients = []
        for depth in reversed(range(len(weights))):
            gradients.append((inputs[depth].T @ output_gradient).ravel())
            if depth:
                output_gradient = output_gradient @ weights[depth].T
                output_gradient *= (inputs[depth] > 0) * (1 - NEGATIVE_SLOPE) + NEGATIVE_SLOPE
        gradient = np.concatenate(gradients[::-1]) + 2 * self.weight_decay * displacement
        return float(loss + self.weight_decay * (displacement @ displacement)), gradient


@dataclass(kw_only=True, eq=False)
class DeepSvdd(Estimator[Network]):
    """A small network in place of a kernel. docs/python.md describes each option."""

    layers: Annotated[
        Sequence[Annotated[int, Meta(ge=1, le=1024)]],
        Meta(min_length=1, description="a list of layer widths from 1 to 1,024"),
    ] = (128, 64)
    weight_decay: NonNegative = 0.01
    maximum_iterations: IterationCount = 25

    kind: ClassVar[str] = "deep_svdd"

    def _restore_model(self, description: dict[str, Any], arrays: Arrays) -> Network:
        return Network([arrays[name] for name in description["layers"]], arrays["centre"])

    def _fit_model(self, features: Floats) -> tuple[Network, Floats]:
        rng = np.random.default_rng(self.seed)
        sample = features[rng.permutation(len(features))[:MAX_TRAINING_ROWS]]
        initial_weights = [
            rng.normal(0, np.sqrt(2 / fan_in), (fan_in, fan_out))
            for fan_in, fan_out in pairwise([features.shape[1], *self.layers])
        ]
        centre = compute_activations(initial_weights, sample)[-1].mean(axis=0)
        centre *= MAX_CENTRE_NORM / max(float(np.linalg.norm(centre)), MAX_CENTRE_NORM)
        loss = Loss(sample, Network(initial_weights, centre), self.weight_decay)
        result = minimize(
            loss,
            loss.flatten_initial_weights(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": self.maximum_iterations},
        )
        network = Network(loss.unflatten_weights(result.x), centre)
        return network, network.compute_raw_values(features)
