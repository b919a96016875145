"""What a worker tells Prometheus."""

from collections.abc import Iterable, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from connectors.lists import Surface
from streams.experiments import Tally

OUTCOMES = ("accepted", "duplicate", "skipped", "rejected")
_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.records = Counter("streamrec_records", "Records saved by this worker", ["outcome"], registry=own)
        self.rejects = Counter("streamrec_rejects", "Records rejected by this worker", ["reason"], registry=own)
        self.totals = Gauge("streamrec_deployment_records", "Records of all workers, ever", ["outcome"], registry=own)
        self.expired = Counter("streamrec_expired_offsets", "Input that expired unread", ["topic"], registry=own)
        self.lists = Counter("streamrec_lists", "Lists made", ["surface"], registry=own)
        self.lag = Gauge("streamrec_lag", "Offsets yet to be fetched", ["topic"], registry=own)
        self.partitions = Gauge("streamrec_partitions", "Events partitions owned", registry=own)
        self.latency = Histogram(
            "streamrec_latency_seconds", "From input to list, once per batch", buckets=_BUCKETS, registry=own
        )
        self.state_bytes = Gauge("streamrec_state_bytes", "Size of the state folder", registry=own)
        self.items = Gauge("streamrec_items", "Items known", registry=own)
        self.version = Gauge("streamrec_model_version", "Version being served; 0 before the first", registry=own)
        self.trainer_restarts = Counter("streamrec_trainer_restarts", "Unexpected exits of the trainer", registry=own)
        self.judged = Gauge("streamrec_deployment_judged_lists", "Sampled lists whose user acted again", registry=own)
        self.hits = Gauge("streamrec_deployment_hits", "Judged lists that held the next item", registry=own)
        self.exploring = Gauge("streamrec_policy_exploring", "1 once the RL policy is on trial", registry=own)
        self.policy_share = Gauge("streamrec_policy_share", "The share of sessions that it has won", registry=own)
        self.sessions = Gauge("streamrec_variant_sessions", "Sessions of each variant", ["variant"], registry=own)
        labels = ["variant", "measure"]
        self.estimates = Gauge("streamrec_variant_estimate", "A variant's outcomes", labels, registry=own)
        self.intervals = Gauge("streamrec_variant_ci95", "Half the width of their 95% intervals", labels, registry=own)
        self.behind = 0
        """All the input that is waiting."""
        for outcome in OUTCOMES:
            self.records.labels(outcome)
        for surface in get_args(Surface):
            self.lists.labels(surface)

    def count(self, outcomes: Mapping[str, int]) -> None:
        for name, count in outcomes.items():
            outcome, _, reason = name.partition(":")
            self.records.labels(outcome).inc(count)
            if reason:
                self.rejects.labels(reason).inc(count)

    def set_totals(self, outcomes: Mapping[str, int]) -> None:
        for outcome, count in totals_of(outcomes).items():
            self.totals.labels(outcome).set(count)

    def set_tally(self, tally: Tally) -> None:
        self.judged.set(tally.judged)
        self.hits.set(tally.hits)
        for gauge in (self.sessions, self.estimates, self.intervals):
            gauge.clear()
        for variant in tally.variants():
            self.sessions.labels(variant.name).set(variant.sessions)
            for measure in ("click_rate", "conversion", "revenue_per_session"):
                estimate = getattr(variant, measure)
                for gauge, figure in ((self.estimates, estimate.value), (self.intervals, estimate.ci95)):
                    if figure is not None:
                        gauge.labels(variant.name, measure).set(figure)

    def set_lag(self, lag: Iterable[tuple[str, int]]) -> None:
        self.lag.clear()
        self.behind = 0
        for topic, more in lag:
            self.lag.labels(topic).inc(more)
            self.behind += more


def totals_of(outcomes: Mapping[str, int]) -> dict[str, int]:
    """Adds up the reasons for rejection."""
    return {outcome: sum(n for name, n in outcomes.items() if name.startswith(outcome)) for outcome in OUTCOMES}
