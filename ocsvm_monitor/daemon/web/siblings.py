"""Compares an asset with its siblings, the other assets in its group."""

from collections.abc import Sequence
from math import isfinite
from statistics import median
from typing import Any

from ocsvm_monitor.daemon.web.source import StatusSource
from ocsvm_monitor.engine.views import AssetDetail, AssetStatus

MAX_COMPARED_SIBLINGS = 24
"""A larger group is sampled down to this many siblings, at even intervals in name order."""


def compare_with_siblings(source: StatusSource, detail: AssetDetail) -> dict[str, Any]:
    status = detail.status
    siblings = [
        sibling
        for sibling in source.get_assets()
        if sibling.group == status.group and sibling.asset != status.asset
    ]
    severities = [sibling.severity for sibling in siblings if sibling.severity is not None]
    sibling_details = source.get_details(_select_comparable(status, siblings))
    rank = (
        None
        if status.severity is None
        else 1 + sum(severity > status.severity for severity in severities)
    )
    return {
        "count": len(siblings),
        "in_alarm": sum(bool(sibling.alarms) for sibling in siblings),
        "scored": len(severities),
        "median_severity": median(severities) if severities else None,
        "severity_rank": rank,
        "compared": len(sibling_details),
        "signals": _compare_typical_values(detail, sibling_details),
    }


def _select_comparable(status: AssetStatus, siblings: Sequence[AssetStatus]) -> list[str]:
    # Each mode has a separate baseline, and an asset without a model has no typical values.
    names = sorted(
        sibling.name
        for sibling in siblings
        if sibling.mode == status.mode and sibling.last_fit is not None
    )
    sample_count = min(len(names), MAX_COMPARED_SIBLINGS)
    return [names[index * len(names) // sample_count] for index in range(sample_count)]


def _compare_typical_values(
    detail: AssetDetail, sibling_details: Sequence[AssetDetail]
) -> list[dict[str, Any]]:
    typical_values: dict[tuple[str, str], list[float]] = {}
    for sibling_detail in sibling_details:
        for signal in sibling_detail.signals:
            if isfinite(signal.typical) and signal.text is None and signal.left_out is None:
                typical_values.setdefault((signal.signal, signal.unit), []).append(signal.typical)
    return [
        {
            "signal": signal.signal,
            "unit": signal.unit,
            "typical": signal.typical,
            "siblings": len(values),
            "lowest": min(values),
            "median": median(values),
            "highest": max(values),
        }
        for signal in detail.signals
        if (values := typical_values.get((signal.signal, signal.unit)))
    ]
