"""Interprets the quality codes that gateways send."""

from ocsvm_monitor.ingest.values import to_name, to_number

_OPC_DA_GOOD = range(192, 256)
_SIMATIC_GOOD = (2, 3)  # the two quality bits of an OPC DA code; 1 is uncertain
_OPC_UA_UNCERTAIN = 1 << 30  # status codes at or above this value are uncertain or bad


def is_good_quality(quality: object, key: str, good_values: tuple[str, ...] = ()) -> bool:
    """Whether `quality`, the value of the field `key`, means good. None counts as good.

    `good_values`, if given, replaces the built-in rules. 0 is good in OPC UA and bad in OPC DA;
    only OPC UA has "status" in the field name.
    """
    if quality is None:
        return True
    if good_values:
        return (to_name(quality) or "").lower() in map(str.lower, good_values)
    if isinstance(quality, bool):
        return quality
    if isinstance(quality, dict):  # OPC UA omits a Code of 0
        return is_good_quality(quality.get("Code", quality.get("Symbol")), "status")
    if isinstance(quality, str) and quality.strip().lower().startswith(("good", "ok", "true")):
        return True
    number = to_number(quality)
    if key.lower() == "qc" and number <= max(_SIMATIC_GOOD):
        return number in _SIMATIC_GOOD
    if "status" in key.lower():
        # The low 16 bits are flags. Codes below 1 << 10 are rejected, since some gateways use 1 for
        # bad.
        return number in (0, 192) or 1 << 10 <= number < _OPC_UA_UNCERTAIN
    return number == 1 or _OPC_DA_GOOD.start <= number < _OPC_DA_GOOD.stop
