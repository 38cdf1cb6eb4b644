"""Converts values whose unit differs from their signal's by a prefix, as in `1.5 kW` among W."""

import re
import unicodedata

_PREFIX_FACTORS = {
    **{"": 1.0, "p": 1e-12, "n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2},
    **{"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12},
    **{"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40},
}
_DURATIONS_IN_SECONDS = {"min": 60.0, "h": 3600.0, "hour": 3600.0, "day": 86400.0}
BARE_PREFIXES = ("k", "M", "G")
"""Suffixes that scale a number without a unit."""


def get_conversion_factor(unit: str, target_unit: str) -> float | None:
    """Return the factor from `unit` to `target_unit`, or None if they are not comparable."""
    if not target_unit:
        return _PREFIX_FACTORS[unit] if unit in BARE_PREFIXES else None
    factors = _split_prefixes(unit)
    for base, target_factor in _split_prefixes(target_unit).items():
        if base in factors:
            # The prefix of mm² is squared too.
            exponent = int(match[1]) if (match := re.match(r"m\^?([23])", base)) else 1
            return float(f"{(factors[base] / target_factor) ** exponent:.15g}")
    return None


def _split_prefixes(unit: str) -> dict[str, float]:
    """Map each possible base unit of `unit` to the factor of its prefix."""
    unit = unicodedata.normalize("NFKC", unit)
    if unit in _DURATIONS_IN_SECONDS:
        return {"s": _DURATIONS_IN_SECONDS[unit]}
    return {
        unit.removeprefix(prefix): factor
        for prefix, factor in _PREFIX_FACTORS.items()
        if unit.startswith(prefix) and unit != prefix
    }
