"""The column names, header labels and markers that exports use.

Patterns match the result of `to_match_key`: case-folded, without spaces or punctuation.
"""

import re

ASSET_NAME = re.compile(r"(asset|machine|device|equipment|maschine|anlage)(id|name|no|nr|number)?")
MACHINE_TYPE_NAME = re.compile(
    r"(pump|turbine|compressor|motor|robot|unit|station|host|sensor|plc)(?P<id>id|name|nr|number)?"
)
TAG_NAME = re.compile(
    r"(tag|signal|metric|sensor|variable|point|datapoint|field|parameter|item|channel|node"
    r"|var"  # WinCC
    r"|entity|statistic"  # Home Assistant
    r")(id|name|path|index|key)?|name|key|topic"
)
VALUE_NAME = re.compile(r"(tag|var|numeric|float|measured)?(value|val)|v|reading|wert|messwert")
_DATA_TYPE = r"(int|integer|long|float|double|dbl|real|num|numeric|bool|boolean|str|string|text)"
TYPED_VALUE_NAME = re.compile(  # Ignition, ThingsBoard, Timestream
    rf"{_DATA_TYPE}(value|val|v)|(measure)?(value|val)(as)?(big)?{_DATA_TYPE}"
)
WEAK_VALUE_NAME = re.compile(r"state|result|pv|valeur|valore?|waarde")
"""Names a value column only if the table has no other column of numbers."""
QUALITY_NAME = re.compile(
    r"(?P<stem>.*?)(quality(code|detail|flag)?|qualität|statuscode|status"
    r"|validity"  # WinCC
    r"|dataintegrity"  # Ignition
    r")|q|qc|valid"
)
VALIDITY_NAME = re.compile(r".*valid(ity)?")
"""A flag in which 0 never means good."""
UNIT_NAME = re.compile(r"(eng|engineering|y)?units?(label|ofmeasure(ment)?)?|uom|einheit")
TIME_NAME = re.compile(
    r"(elapsed|unix|epoch|local|utc|sample|event)?"
    r"(t|ts|time|timestamp|tstamp|date|datetime|zeit|zeitstempel|datum|epoch|elapsed|seconds"
    r"|xvalue"  # LabVIEW
    r")(utc|local)?(?P<unit>s|sec|seconds|ms|us|ns|min|minutes|h|hours|days)?"
)
ROW_NUMBER_NAME = re.compile(
    r"#|(row|record|entry|scan|sample|seq|sequence)(id|no|nr|number)?|id|no|nr|index|unnamed0"
)
INTERVAL_LABEL = re.compile(r"deltax")  # LabVIEW
"""Labels the header row that gives the seconds between data rows."""
TIMEZONE_LABEL = re.compile(r"timezone|zeitzone|tz")
MARKER_TAG = re.compile(r"\$\w+\$")  # WinCC's $RT_OFF$
"""Matches the unmodified tag of a row that records an event of the logger, not a sample."""

KNOWN_GOOD_MARK = re.compile(r"good.*|192")
KNOWN_BAD_MARK = re.compile(r"(bad|uncertain|invalid|false).*")
ALTERNATIVE_GOOD_MARKS = (
    "0",  # Wonderware, PI, OPC UA
    "3",  # Siemens Industrial Edge
)

ZONES_WITH_ABBREVIATIONS = (
    *("Europe/Berlin", "Europe/London", "Europe/Lisbon", "Europe/Athens", "Europe/Dublin"),
    *("Europe/Moscow", "America/New_York", "America/Chicago", "America/Denver", "Asia/Tokyo"),
    *("America/Los_Angeles", "America/Anchorage", "America/Halifax", "America/St_Johns"),
    *("Pacific/Honolulu", "Asia/Shanghai", "Asia/Kolkata", "Asia/Seoul", "Asia/Hong_Kong"),
    *("Asia/Karachi", "Asia/Jakarta", "Asia/Jerusalem", "Australia/Sydney", "Australia/Perth"),
    *("Australia/Adelaide", "Pacific/Auckland", "Africa/Johannesburg", "Africa/Nairobi"),
    *("Africa/Lagos", "Africa/Maputo", "UTC"),
)
ZONE_ALIASES = {"MEZ": "CET", "MESZ": "CEST"}
