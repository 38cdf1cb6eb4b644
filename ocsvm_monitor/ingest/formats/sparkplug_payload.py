"""The Sparkplug B protobuf payload: the subset of the schema that is read, and its data types."""

import zlib
from typing import Any

import numpy as np

from ocsvm_monitor.errors import InputError
from ocsvm_monitor.ingest.drops import PayloadError
from ocsvm_monitor.ingest.quality import is_good_quality

try:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    from google.protobuf.message import DecodeError
except ImportError:
    raise InputError(
        "format: sparkplug needs an extra: pip install 'ocsvm-monitor[sparkplug]'"
    ) from None

BOOLEAN_DATATYPE = 11
SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
"""Bit width by data type. Signed integers are transmitted as unsigned."""
ARRAY_DTYPES = dict(
    enumerate(["<i1", "<i2", "<i4", "<i8", "<u1", "<u2", "<u4", "<u8", "<f4", "<f8"], start=22)
)
DATE_TIME_DATATYPE = 13
COMPRESSED_UUID = b"SPBV1.0_COMPRESSED"
_SIGN_BITS = {"int_value": 2**31, "long_value": 2**63}
_GZIP_OR_ZLIB_HEADER = zlib.MAX_WBITS | 32

# Per message, each field's number and type. "*" marks a repeated field, and "|" a member of the
# oneof `value`. Names are bytes, so that one that is not UTF-8 does not fail the whole payload.
_SCHEMA = {
    "Payload": {
        "timestamp": (1, "uint64"),
        "metrics": (2, "*Metric"),
        "seq": (3, "uint64"),
        "uuid": (4, "bytes"),
        "body": (5, "bytes"),
    },
    "Metric": {
        "name": (1, "bytes"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "PropertySet"),
        "int_value": (10, "|uint32"),
        "long_value": (11, "|uint64"),
        "float_value": (12, "|float"),
        "double_value": (13, "|double"),
        "boolean_value": (14, "|bool"),
        "string_value": (15, "|bytes"),
        "bytes_value": (16, "|bytes"),
        "template_value": (18, "|Template"),
    },
    "Template": {"metrics": (2, "*Metric"), "is_definition": (5, "bool")},
    "PropertySet": {"keys": (1, "*bytes"), "values": (2, "*PropertyValue")},
    "PropertyValue": {
        "int_value": (3, "|uint32"),
        "long_value": (4, "|uint64"),
        "boolean_value": (7, "|bool"),
        "string_value": (8, "|bytes"),
    },
}


def _build_payload_class() -> Any:
    """Builds the class at run time, because generated code is tied to one protobuf version."""
    field_descriptor: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug_b.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, type_spec) in fields.items():
            type_name = type_spec.lstrip("*|")
            label = (
                field_descriptor.LABEL_REPEATED
                if "*" in type_spec
                else field_descriptor.LABEL_OPTIONAL
            )
            field = message.field.add(name=name, number=number, label=label)
            if type_name in _SCHEMA:
                field.type, field.type_name = field_descriptor.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_descriptor, f"TYPE_{type_name.upper()}")
            if "|" in type_spec:
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _build_payload_class()


def parse_payload(payload: bytes, max_bytes: int) -> Any:
    """Decompresses a GZIP or DEFLATE payload, up to `max_bytes`."""
    try:
        message = Payload.FromString(payload)
        if message.uuid != COMPRESSED_UUID:
            return message
        decompressor = zlib.decompressobj(_GZIP_OR_ZLIB_HEADER)
        body = decompressor.decompress(message.body, max_bytes + 1)
        if len(body) > max_bytes:
            raise PayloadError("too_large", "the decompressed size is over limits.payload_bytes")
        if not decompressor.eof:
            raise PayloadError("malformed", "the compressed Sparkplug B body is truncated")
        return Payload.FromString(body)
    except DecodeError, zlib.error:
        raise PayloadError("malformed", f"not a Sparkplug B payload: {payload[:40]!r}") from None


def encode_rebirth_request(now: float) -> bytes:
    metric = {"name": b"Node Control/Rebirth", "datatype": BOOLEAN_DATATYPE, "boolean_value": True}
    return bytes(Payload(timestamp=max(int(now * 1000), 0), metrics=[metric]).SerializeToString())


def is_ambiguous(value: Any, value_field: str) -> bool:
    """Whether `value` is an integer whose sign cannot be determined without a data type."""
    return value_field in _SIGN_BITS and value >= _SIGN_BITS[value_field]


def convert_value(value: Any, datatype: int) -> Any:
    """Converts an integer or bytes `value` according to the `datatype` declared in the birth."""
    if type(value) is int and datatype in SIGNED_BITS:
        # Senders encode an Int8 of -1 as 255 or as 4294967295; the low bits are the same.
        sign_bit = 1 << SIGNED_BITS[datatype] - 1
        return (value + sign_bit) % (2 * sign_bit) - sign_bit
    if type(value) is not bytes:
        return value
    if datatype in ARRAY_DTYPES:
        dtype = np.dtype(ARRAY_DTYPES[datatype])
        return np.frombuffer(value, dtype, len(value) // dtype.itemsize).tolist()
    return value.decode(errors="replace")


def has_good_quality(properties: Any) -> bool:
    for key, property_value in zip(properties.keys, properties.values, strict=False):
        if key.lower() == b"quality" and (value_field := property_value.WhichOneof("value")):
            return is_good_quality(
                convert_value(getattr(property_value, value_field), 0), "quality"
            )
    return True
