"""The replay report: one self-contained HTML file."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, BinaryIO

import jinja2
import numpy as np

from ocsvm_monitor.engine.views import Scores
from ocsvm_monitor.replay import summary
from ocsvm_monitor.replay.label_evaluation import LabelEvaluator
from ocsvm_monitor.replay.margins import MarginSweep
from ocsvm_monitor.replay.run import Outcome, ReplayRun
from ocsvm_monitor.replay.trace import BAND_SIGMAS, COMMON_SERIES_COUNT, Trace

SIGNAL_BUDGET_BYTES = 12_000_000
"""The size limit for signal charts, allocated to the worst assets first. Severity is always kept.
"""
TOTAL_BUCKET_BUDGET = 40_000
MIN_BUCKETS_PER_ASSET = 2048
"""TOTAL_BUCKET_BUDGET is divided among the assets to limit file size, down to this minimum."""
MAX_CYCLES = 12  # drawn per asset
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Report:
    def __init__(self, run: ReplayRun) -> None:
        """Register a listener on `run`. The caller feeds the same readings to `margins.runs`."""
        self._run, self._trace = run, Trace()
        self.margins = MarginSweep(run.settings, has_labels=run.evaluator is not None)
        run.reading_listeners.append(self._add_scores)

    def _add_scores(self, batch: Sequence[Scores]) -> None:
        for scores in batch:
            self._trace.add_scores(scores)

    def write(self, file: BinaryIO, title: str, zone: tzinfo) -> None:
        outcome, evaluator = self._run.outcome, self._run.evaluator
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("ocsvm_monitor.replay", "page"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        page = templates.get_template("report.html").stream(
            title=title,
            overview=summary.format_overview(outcome, zone),
            verdict=summary.format_conclusion(outcome),
            notes=summary.format_notes(outcome, zone),
            quality=[summary.QUALITY_COLUMNS, *summary.iter_quality_rows(outcome)],
            labels=summary.format_label_rows(evaluator) if evaluator else [],
            margins=[
                (run is self._run, {"alarm.margin": text} | summary.format_totals(run))
                for text, run in self.margins.list_runs(self._run)
            ],
            band=f"{BAND_SIGMAS:g}",
            data={
                "zone": str(zone),
                "units": [(s.signal, s.unit) for s in outcome.signals if s.unit],
                "assets": self._serialize_assets(outcome, evaluator),
            },
        )
        page.dump(file, "utf-8", "replace")

    def _serialize_assets(
        self, outcome: Outcome, evaluator: LabelEvaluator | None
    ) -> list[dict[str, Any]]:
        faults = defaultdict(list)
        for fault in evaluator.faults if evaluator else ():
            faults[fault.asset].append((fault.start, fault.end))
        worst_first = sorted(
            outcome.assets.items(),
            key=lambda pair: (
                not pair[1].alarms,
                bool(pair[1].scored_count),
                -pair[1].peak_severity,
            ),
        )
        documents, remaining_bytes = [], SIGNAL_BUDGET_BYTES
        max_buckets = max(TOTAL_BUCKET_BUDGET // len(worst_first), MIN_BUCKETS_PER_ASSET)
        for name, asset in worst_first:
            trace, status = self._trace.get_asset_trace(name, max_buckets), outcome.statuses[name]
            series = trace.series if remaining_bytes > 0 else trace.series[:COMMON_SERIES_COUNT]
            remaining_bytes -= series.size * 4
            documents.append(
                {
                    "name": outcome.format_asset_name(name),
                    "state": f"{status.state}: {status.reason}" if status.reason else status.state,
                    "inAlarm": asset.in_alarm_count / asset.post_learning_count
                    if asset.post_learning_count
                    else None,
                    "peak": min(asset.peak_severity, FLOAT32_MAX) if asset.scored_count else None,
                    "alarms": [(a.start, a.end, a.kind, a.describe()) for a in asset.alarms],
                    "escalations": [
                        (time, alarm.kind, alarm.describe()) for time, alarm in asset.escalations
                    ],
                    "cycles": [(time, view._asdict()) for time, view in asset.cycles[:MAX_CYCLES]],
                    "faults": faults[name],
                    "signals": trace.signals if len(series) > COMMON_SERIES_COUNT else None,
                    "perBucket": trace.readings_per_bucket,
                    "times": _encode_base64(series[:2], "<f8"),
                    "series": _encode_base64(series[2:].clip(-FLOAT32_MAX, FLOAT32_MAX), "<f4"),
                }
            )
        return documents


def _encode_base64(series: np.ndarray, dtype: str) -> str:
    return base64.b64encode(series.astype(dtype).tobytes()).decode()
