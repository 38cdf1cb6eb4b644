"""The request and the result of one fit, which runs in the fit process or inline."""

from dataclasses import dataclass

import numpy as np

from ocsvm_monitor.detection.protocol import TrainingSet
from ocsvm_monitor.detection.training import (
    FitConfig,
    FitOutput,
    FitPriors,
    InsufficientBaselineError,
    fit_model,
)


@dataclass(frozen=True)
class FitRequest:
    name: str
    job_id: int
    """Distinguishes the expected result from one that a command has superseded."""
    config: FitConfig
    data: TrainingSet
    experience: FitPriors


@dataclass(frozen=True)
class FitResult:
    name: str
    job_id: int
    output: FitOutput | None = None
    reason: str = ""
    is_refused: bool = False
    """The baseline was insufficient. If False, a missing `output` means that the fit failed."""


def run_fit(request: FitRequest) -> FitResult:
    name, job_id = request.name, request.job_id
    try:
        with np.errstate(all="ignore"):
            return FitResult(
                name, job_id, fit_model(request.config, request.data, request.experience)
            )
    except InsufficientBaselineError as error:
        return FitResult(name, job_id, reason=str(error), is_refused=True)
    except Exception as error:  # one asset's data must never stop the fits of the others
        return FitResult(name, job_id, reason=f"{type(error).__name__}: {error}")
