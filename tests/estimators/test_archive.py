import io
import pickle

import numpy as np
import pytest

from ocsvm_monitor import Aderh, OneClassSvm
from ocsvm_monitor.estimators.archive import pack_archive, unpack_archive
from tests.estimators.test_solver import generate_normal_rows


@pytest.fixture(scope="module")
def archive_bytes():
    return OneClassSvm().fit(generate_normal_rows(60, 2)).to_bytes()


def test_corrupt_archive_is_rejected_or_scores_unchanged(archive_bytes):
    rng, rows = np.random.default_rng(0), generate_normal_rows(5, 2)
    expected, rejected_count = OneClassSvm.from_bytes(archive_bytes).raw_value(rows), 0
    for index in rng.integers(len(archive_bytes), size=300):
        with pytest.raises(ValueError, match="damaged"):
            OneClassSvm.from_bytes(archive_bytes[:index])
        flipped = bytearray(archive_bytes)
        flipped[index] ^= 1 << int(rng.integers(8))
        try:
            assert np.array_equal(OneClassSvm.from_bytes(flipped).raw_value(rows), expected)
        except ValueError:
            rejected_count += 1
    assert rejected_count > 200


def test_pickle_is_rejected_with_the_file_name(tmp_path):
    objects = io.BytesIO()
    np.savez(objects, header=np.array([{}], object))
    for data in (pickle.dumps(OneClassSvm()), objects.getvalue()):
        (tmp_path / "model").write_bytes(data)
        with pytest.raises(ValueError, match="model: not a saved detector"):
            OneClassSvm.load(tmp_path / "model")


def test_wrong_version_kind_or_inconsistent_arrays_are_rejected(archive_bytes):
    description, arrays = unpack_archive(archive_bytes)
    with pytest.raises(ValueError, match="format version 2"):
        OneClassSvm.from_bytes(pack_archive({**description, "version": 2}, arrays))
    with pytest.raises(ValueError, match="kind ocsvm, not aderh"):
        Aderh.from_bytes(archive_bytes)
    for weights in (arrays["weights"][1:], arrays["weights"] * np.nan):
        with pytest.raises(ValueError, match="damaged"):
            OneClassSvm.from_bytes(pack_archive(description, {**arrays, "weights": weights}))


def test_failed_save_leaves_no_temporary_file(archive_bytes, tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(IsADirectoryError):
        OneClassSvm.from_bytes(archive_bytes).save(tmp_path / "directory")
    assert [path.name for path in tmp_path.iterdir()] == ["directory"]
