import tarfile
from pathlib import Path

import pytest

FORMAT_1 = Path(__file__).with_name("format_1")


def extract_format_1(directory):
    with tarfile.open(FORMAT_1 / "state.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def old_directory(tmp_path):
    """A state directory that release 0.1.0 wrote."""
    return extract_format_1(tmp_path / "monitor-state")
