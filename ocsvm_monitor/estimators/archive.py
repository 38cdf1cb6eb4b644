"""The archive format: a zip of .npy arrays, one of which holds JSON. It never uses pickle."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from ocsvm_monitor.estimators.arrays import Arrays

FORMAT = "ocsvm-monitor detector"
VERSION = 1


def pack_archive(description: dict[str, Any], arrays: Arrays) -> bytes:
    header = json.dumps({"format": FORMAT, "version": VERSION, **description})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in {"header": np.frombuffer(header.encode(), np.uint8), **arrays}.items():
            # A ZipInfo has a fixed date, so that equal models give equal bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_archive(data: bytes) -> tuple[dict[str, Any], Arrays]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > len(data):
                raise ValueError("it unpacks to more than its own size")
            arrays = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
        description = json.loads(arrays.pop("header").tobytes())
        if description["format"] != FORMAT:
            raise ValueError("it is of another format")
        version = description["version"]
    # Corrupt data raises a dozen unrelated exception types in zipfile, numpy and json.
    except Exception as error:
        raise ValueError(f"not a saved detector, or a damaged one: {error}") from error
    if version != VERSION:
        raise ValueError(
            f"the detector was saved in format version {version}, and this release reads version "
            f"{VERSION}; upgrade ocsvm-monitor, or fit the detector again"
        )
    return description, arrays
