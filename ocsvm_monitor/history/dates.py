"""Infers the strptime format of a date or a time of day, for the vectorised parser."""

import re

from ocsvm_monitor.history.options import DateOrder

_TIME_OF_DAY = (
    r"\d\d?(?P<colon>[:.])\d\d(?P<seconds>[:.]\d\d(?P<fraction>\.\d+)?)?"
    r"(?P<meridiem> ?[AP]M)?"
    r"(?P<zone> ?(Z|UTC|GMT)| ?[-+]\d\d(:?\d\d)?| ?(UTC|GMT) ?[-+]\d\d?(:?\d\d)?| [A-Z]{3,5})?"
)
REDUNDANT_TEXT = (
    r"(?i)^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?,? "
    r"|([-+]\d\d:?\d\d)(?: [A-Z]{3,5}| ?\[[\w/+-]+\])$"
)
"""Matches a leading weekday, or a zone name after an offset. The offset is group 1."""
_MONTH = r"(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]*"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NUMERIC_DATE = rf"(?P<first>\d\d?)(?P<a>[-/.])(?P<second>\d\d?)(?P=a){_YEAR}"

# The named groups of each pattern fill the placeholders of its format template.
_DATE_FORMATS = [
    (re.compile(rf"{date}((?P<gap>T|_|,? +){_TIME_OF_DAY})?", re.I), template)
    for date, template in (
        (r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?", "%Y{a}%m{a}%d"),
        (_NUMERIC_DATE, "{0}{a}{1}{a}{y}"),
        (rf"\d\d?(?P<a>\.? |[-/.]?){_MONTH}(?P<b>,? |[-/.]?){_YEAR}", "%d{a}%B{b}{y}"),
        (rf"{_MONTH} \d\d?(?P<a>,?) {_YEAR}", "%B %d{a} {y}"),
    )
]
_COMPACT_TIMESTAMP = re.compile(
    r"(19|20)\d\d[01]\d[0-3]\d(?P<gap>[T_ -]?)[0-2]\d[0-5]\d[0-5]\d(?P<zone>Z?)"
)
_TIME_ONLY = re.compile(_TIME_OF_DAY, re.I)


def infer_format(text: str, order: DateOrder) -> str | None:
    """Return the strptime format of `text`, or None. A time-only format starts with %H or %I."""
    text = text.replace(",", ".") if re.search(r":\d\d,\d", text) else text
    text = re.sub(REDUNDANT_TEXT, r"\1", text)
    for pattern, template in _DATE_FORMATS:
        if match := pattern.fullmatch(text):
            parts = match.groupdict()
            year = "%y" if len(parts.get("year") or "") == 2 else "%Y"
            day_month = ("%d", "%m") if order == "dmy" else ("%m", "%d")
            date = template.format(*day_month, y=year, **parts)
            return date + match["gap"] + _build_time_format(match) if match["gap"] else date
    if match := _COMPACT_TIMESTAMP.fullmatch(text):
        return f"%Y%m%d{match['gap']}%H%M%S{'%#z' if match['zone'] else ''}"
    match = _TIME_ONLY.fullmatch(text)
    return _build_time_format(match) if match and match["colon"] == ":" else None


def _build_time_format(match: re.Match[str]) -> str:
    colon, meridiem, zone = match["colon"], match["meridiem"] or "", match["zone"] or ""
    time_format = f"{'%I' if meridiem else '%H'}{colon}%M"
    if match["seconds"]:
        time_format += f"{colon}%S{'%.f' if match['fraction'] else ''}"
    if meridiem:
        time_format += f"{meridiem[:-2]}%p"
    if zone[-3:].upper() in ("UTC", "GMT"):
        return time_format + zone
    return time_format + (" %#z" if zone.startswith(" ") else "%#z" if zone else "")


def has_zone(time_format: str) -> bool:
    return time_format.upper().endswith(("%#Z", "UTC", "GMT"))


def has_date(time_format: str) -> bool:
    return "%d" in time_format


def has_time_of_day(time_format: str) -> bool:
    return "%M" in time_format


def find_possible_orders(text: str) -> set[DateOrder]:
    """Return the valid day/month orders for `text`, or an empty set if the order is irrelevant."""
    match = re.match(_NUMERIC_DATE, text)
    if not match or int(match["first"]) == int(match["second"]):
        return set()
    can_be_day_first = int(match["second"]) <= 12
    # Dates with point separators are conventionally day-first.
    can_be_month_first = int(match["first"]) <= 12 and not (match["a"] == "." and can_be_day_first)
    possible: dict[DateOrder, bool] = {"dmy": can_be_day_first, "mdy": can_be_month_first}
    return {order for order, is_possible in possible.items() if is_possible}
