"""Scores for the rows of a cyclic machine: each row has those of the latest finished cycle."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ocsvm_monitor.engine.views import STATES, Scores, SummarizedRows

_FIELDS = ("state", "score", "severity", "kinds", "top_signal", "raised", "time")
_BEFORE_FIRST_CYCLE = (STATES.index("learning"), np.nan, np.nan, 0, -1, 0, -np.inf)


class RowScorer:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[tuple[str, ...], list[np.ndarray]]] = {}
        """Per asset, its signals and the _FIELDS of its latest cycle."""

    def expand_scores(
        self, batch: Sequence[Scores], summarized: Sequence[SummarizedRows]
    ) -> list[Scores]:
        """`batch`, with the scores of cycles replaced by those of the rows in `summarized`."""
        if not summarized:
            return list(batch)
        rows_by_name: dict[str, list[SummarizedRows]] = defaultdict(list)
        for rows in summarized:
            rows_by_name[rows.name].append(rows)
        result, cycles = [], defaultdict(list)
        for scores in batch:
            is_cycle = np.zeros(len(scores.time), bool)
            for index, name in enumerate(scores.names):
                if name in rows_by_name:
                    is_own = (scores.asset == index) & (
                        scores.time >= rows_by_name[name][0].time[0]
                    )
                    cycles[name].append((scores.signals[index], _get_fields(scores, is_own)))
                    is_cycle |= is_own
            if not is_cycle.all():
                result.append(_select_rows(scores, ~is_cycle))
        return result + [
            self._score_rows(name, parts, cycles[name]) for name, parts in rows_by_name.items()
        ]

    def _score_rows(
        self,
        name: str,
        parts: list[SummarizedRows],
        cycles: list[tuple[tuple[str, ...], list[np.ndarray]]],
    ) -> Scores:
        initial = ("",), [np.array([value]) for value in _BEFORE_FIRST_CYCLE]
        history = [self._latest.get(name, initial), *cycles]
        signals = history[-1][0]
        columns = [np.concatenate(one) for one in zip(*(own for _, own in history), strict=True)]
        self._latest[name] = signals, [column[-1:] for column in columns]
        time, tag = (np.concatenate(one) for one in zip(*(p[1:] for p in parts), strict=True))
        index = np.maximum(columns[-1].searchsorted(time, "right") - 1, 0)
        state, score, severity, kinds, top_signal, raised, _ = (one[index] for one in columns)
        raised[np.diff(index, prepend=0) == 0] = 0
        values = np.broadcast_to(np.nan, (len(time), len(signals)))
        return Scores(
            [name],
            [signals],
            np.zeros(len(time), np.intp),
            tag,
            time,
            state,
            score,
            severity,
            kinds,
            raised,
            top_signal,
            values,
            values,
            values,
        )


def _get_fields(scores: Scores, mask: np.ndarray) -> list[np.ndarray]:
    return [getattr(scores, field)[mask] for field in _FIELDS]


def _select_rows(scores: Scores, mask: np.ndarray) -> Scores:
    fields = (*_FIELDS, "asset", "tag", "values", "expected", "spread")
    return replace(scores, **{field: getattr(scores, field)[mask] for field in fields})
