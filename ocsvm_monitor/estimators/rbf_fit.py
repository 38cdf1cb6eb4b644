"""An RBF one-class SVM without the estimator's encoding, for features that are already encoded."""

from ocsvm_monitor.estimators.arrays import Floats
from ocsvm_monitor.estimators.gram import GramMatrix
from ocsvm_monitor.estimators.kernels import Rbf
from ocsvm_monitor.estimators.solver import solve_dual

DEFAULT_TOLERANCE = 1e-2  # As a fraction of the range of the raw values.


def fit_rbf(
    features: Floats, gamma: float, nu: float, tolerance: float = DEFAULT_TOLERANCE
) -> tuple[Floats, Floats]:
    """Support vectors, which are rows of `features`, and their coefficients, which sum to 1."""
    kernel, lifted = Rbf.from_rows(features, gamma, allows_float32=True)
    alpha = solve_dual(GramMatrix(kernel, lifted), nu, -lifted[-2], tolerance=tolerance).alpha
    support = alpha.nonzero()[0]
    return features[support], alpha[support]
