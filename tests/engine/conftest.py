import warnings

import pytest


@pytest.fixture(autouse=True)
def _fail_on_numeric_warnings():
    """Fails on RuntimeWarning, which a long-running daemon would log repeatedly."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield
