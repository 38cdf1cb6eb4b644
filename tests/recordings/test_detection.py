"""Detection targets of the default settings on the public recordings."""

import pytest

from bench.parts import list_misses
from bench.recordings import SETS


@pytest.mark.parametrize("name", SETS)
def test_the_targets_are_met(recordings, name):
    score_set, targets = SETS[name]
    result = score_set(recordings)
    assert list_misses((target, result) for target in targets) == []
