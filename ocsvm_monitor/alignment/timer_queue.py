"""Deadlines of the assets' partial readings. With none due, a check costs one comparison."""

import heapq
import math

from ocsvm_monitor.alignment.asset_aligner import AssetAligner
from ocsvm_monitor.alignment.completion import COALESCE_WINDOW_SECONDS


class TimerQueue:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, AssetAligner]] = []
        self._sequence_number = 0  # breaks ties in the heap
        self.last_short_wait_time = -math.inf
        """When a reading was last scheduled with the timeout COALESCE_WINDOW_SECONDS."""

    def schedule(self, aligner: AssetAligner, now: float) -> None:
        timeout = aligner.completion.get_timeout()
        aligner.deadline = math.inf if timeout is None else now + timeout
        if timeout == COALESCE_WINDOW_SECONDS:
            self.last_short_wait_time = now
        self._push(aligner)

    def expire_due(self, now: float) -> None:
        while self._heap and self._heap[0][0] <= now:
            entry_deadline, _, aligner = heapq.heappop(self._heap)
            if entry_deadline != aligner.queued_deadline:
                continue
            aligner.queued_deadline = math.inf
            if aligner.deadline <= now:
                aligner.completion.expire()
                self.schedule(aligner, aligner.deadline)
            else:
                self._push(aligner)

    def _push(self, aligner: AssetAligner) -> None:
        # A later deadline needs no new entry: `expire_due` requeues the old one when it pops it.
        if aligner.deadline < aligner.queued_deadline:
            aligner.queued_deadline = aligner.deadline
            self._sequence_number += 1
            heapq.heappush(self._heap, (aligner.deadline, self._sequence_number, aligner))
