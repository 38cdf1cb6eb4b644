"""An exported model: an asset's baselines and models in one versioned file."""

import zlib

import msgspec

from ocsvm_monitor.engine.assets.asset import Asset
from ocsvm_monitor.engine.persistence import model_state, schema
from ocsvm_monitor.engine.persistence.codec import decode, encode
from ocsvm_monitor.errors import InputError

MAGIC = b"ocsvm-monitor model\n"
_PARTS = ("model", "baseline")


class _Envelope(msgspec.Struct):
    version: int
    checksum: int
    body: bytes


def pack_asset(asset: Asset) -> bytes:
    if not asset.has_model:
        raise InputError(f"{asset.name} has no model yet")
    return pack_parts({part: model_state.dump_learned_part(asset, part) for part in _PARTS})


def pack_parts(parts: dict[str, bytes]) -> bytes:
    body = encode(parts)
    return MAGIC + encode(_Envelope(schema.FORMAT_VERSION, zlib.crc32(body), body))


def unpack_parts(data: bytes) -> dict[str, bytes]:
    version, parts = unpack_any_version(data)
    if version != schema.FORMAT_VERSION:
        raise InputError(f"the model has format {version}, and must be migrated before its import")
    return parts


def unpack_any_version(data: bytes) -> tuple[int, dict[str, bytes]]:
    """Every format has this envelope."""
    if not data.startswith(MAGIC):
        raise InputError("this is not a model that export-model wrote")
    envelope = decode(data[len(MAGIC) :], _Envelope)
    if envelope.version > schema.FORMAT_VERSION:
        raise InputError(f"the model has format {envelope.version}, from a newer release: upgrade")
    if zlib.crc32(envelope.body) != envelope.checksum:
        raise InputError("the model file is damaged: export it again")
    parts = decode(envelope.body, dict[str, bytes])
    if parts.keys() != set(_PARTS):
        raise InputError("this is not a model that export-model wrote")
    return envelope.version, parts
