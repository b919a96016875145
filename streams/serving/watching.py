"""A worker's memory of the last few minutes, for the dashboard."""

from collections import deque
from copy import copy

from connectors.clock import now_ms
from connectors.http.panels import REJECTS_SHOWN, Reject, Sample, Vitals
from connectors.records import Rejected

_SAMPLES_KEPT = 600
_LATENCIES_KEPT = 2000
_REJECT_MS = 3_600_000
"""A reject's detail may quote a user's data, so it is not kept for long."""


class Watch:
    def __init__(self) -> None:
        self.latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        """In seconds, one for each batch since the last sample."""
        self._samples: deque[Sample] = deque(maxlen=_SAMPLES_KEPT)
        self._rejects: deque[Reject] = deque(maxlen=REJECTS_SHOWN)
        self._totals: tuple[int, int, int] | None = None

    def reject(self, why: Rejected, source: str) -> None:
        self._rejects.appendleft(Reject(now_ms(), why.reason, why.detail, source))

    def sample(self, second: int, totals: tuple[int, int, int], lag: int) -> None:
        """`totals` are the records, hits and judged lists ever counted."""
        if self._samples and second == self._samples[-1].time:
            return
        if self._totals:
            records, hits, judged = (max(0, now - before) for now, before in zip(totals, self._totals, strict=True))
            ordered = sorted(self.latencies)
            latency = round(1000 * ordered[len(ordered) * 95 // 100], 1) if ordered else None
            self._samples.append(Sample(second, records, hits, judged, lag, latency))
        self._totals = totals
        self.latencies.clear()
        while self._rejects and self._rejects[-1].time < 1000 * second - _REJECT_MS:
            self._rejects.pop()

    def vitals(self, since: int) -> Vitals:
        return Vitals([copy(sample) for sample in self._samples if sample.time > since], list(self._rejects))
