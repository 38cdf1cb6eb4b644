import pytest

from ocsvm_monitor.history import blocks, spool, tables


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Split every file into several chunks and windows, to test state across their boundaries."""
    monkeypatch.setattr(tables, "CHUNK_CHARACTERS", 3000)
    monkeypatch.setattr(tables, "CHUNK_CELLS", 300)
    monkeypatch.setattr(spool, "WINDOW_CELLS", 400)
    monkeypatch.setattr(spool, "INDEX_ENTRIES_PER_WINDOW", 8)
    monkeypatch.setattr(blocks, "WINDOW_CELLS", 100)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "export.csv"
