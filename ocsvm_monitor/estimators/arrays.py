"""Type aliases for the arrays that the estimators use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Indices = NDArray[np.intp]
type Arrays = dict[str, NDArray[Any]]
