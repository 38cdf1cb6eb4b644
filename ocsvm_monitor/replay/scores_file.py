"""The scores file: one line of CSV per reading."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import polars as pl

from ocsvm_monitor.config.asset_id import AssetId
from ocsvm_monitor.engine.views import KINDS, STATES, Scores
from ocsvm_monitor.history.reader import LABEL_RADIX

COLUMNS = ("time", "asset", "state", "score", "severity", "alarm", "kinds", "top_signal", "raised")

_KIND_LISTS = [
    "+".join(kind for bit, kind in enumerate(KINDS) if mask >> bit & 1) or None
    for mask in range(1 << len(KINDS))
]
_TIME_FORMATS = {0: "%Y-%m-%dT%H:%M:%SZ", 3: "%Y-%m-%dT%H:%M:%S%.3fZ", 6: "%Y-%m-%dT%H:%M:%S%.6fZ"}


def escape_formula(name: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `name` as a formula."""
    return f"'{name}" if name.lstrip().startswith(tuple("=+-@＝＋－＠")) else name


class ScoresFile:
    def __init__(self, file: BinaryIO, time_digits: int, *, include_group: bool) -> None:
        self._file, self._include_group = file, include_group
        self._time_format = _TIME_FORMATS[time_digits]
        file.write(",".join(COLUMNS).encode() + b"\n")

    def write_batch(self, batch: Sequence[Scores]) -> None:
        """Write rows in input file order or, for aligned readings, in time order."""
        if not batch:
            return
        asset_indices: dict[str, int] = {}
        signal_indices: dict[str | None, int] = {None: 0}
        parts = [_extract_columns(scores, asset_indices, signal_indices) for scores in batch]
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.lexsort((columns[1], columns[0]))
        time, asset, state, score, severity, kinds, top, raised = (c[order] for c in columns[1:])
        names = [
            name if self._include_group else AssetId.parse(name).asset for name in asset_indices
        ]
        cells = (
            pl.Series((time * 1e6).round().astype(np.int64)).cast(pl.Datetime("us")),
            _look_up_texts([escape_formula(name) for name in names], asset),
            _look_up_texts(STATES, state),
            pl.Series(score.astype(np.float32), nan_to_null=True),
            pl.Series(severity.astype(np.float32), nan_to_null=True),
            pl.Series((kinds != 0).astype(np.uint8)),
            _look_up_texts(_KIND_LISTS, kinds),
            _look_up_texts([name and escape_formula(name) for name in signal_indices], top),
            _look_up_texts(_KIND_LISTS, raised),
        )
        pl.DataFrame(dict(zip(COLUMNS, cells, strict=True))).write_csv(
            self._file, include_header=False, datetime_format=self._time_format
        )


def _extract_columns(
    scores: Scores, asset_indices: dict[str, int], signal_indices: dict[str | None, int]
) -> tuple[np.ndarray, ...]:
    """Encode assets and top signals as indices, adding new names to the two dictionaries."""
    asset_codes = np.array(
        [asset_indices.setdefault(name, len(asset_indices)) for name in scores.names]
    )
    top, has_top_signal = np.zeros(len(scores.time), np.intp), scores.top_signal >= 0
    signal_count = scores.values.shape[1]
    pairs, pair_index = np.unique(
        (scores.asset * signal_count + scores.top_signal)[has_top_signal], return_inverse=True
    )
    names = (scores.signals[code // signal_count][code % signal_count] for code in pairs)
    top[has_top_signal] = np.array(
        [signal_indices.setdefault(name, len(signal_indices)) for name in names], np.intp
    )[pair_index]
    results = scores.state, scores.score, scores.severity, scores.kinds, top, scores.raised
    return scores.tag // LABEL_RADIX, scores.time, asset_codes[scores.asset], *results


def _look_up_texts(texts: Sequence[str | None], index: np.ndarray) -> pl.Series:
    return pl.Series(texts, dtype=pl.String)[index.astype(np.uint32)]
