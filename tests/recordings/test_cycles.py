"""A real hydraulic rig, with and without its cycle counter."""

import pytest

from bench.cycles import score_hydraulic_rig


@pytest.mark.parametrize("options", [(), ("--ignore", "cycle")])
def test_a_pump_leak_is_found_in_the_efficiency(recordings, options):
    leaking, healthy, top_signals = score_hydraulic_rig(recordings, *options)
    assert leaking >= 0.9
    assert healthy <= 0.1
    assert top_signals == {"SE"}
