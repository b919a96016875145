"""What a worker tells Prometheus."""

from collections.abc import Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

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
        self.lists = Counter("streamrec_lists", "Lists made", registry=own)
        self.lag = Gauge("streamrec_lag", "Offsets yet to be fetched", ["topic"], registry=own)
        self.partitions = Gauge("streamrec_partitions", "Events partitions owned", registry=own)
        self.latency = Histogram(
            "streamrec_latency_seconds", "From input to list, once per batch", buckets=_BUCKETS, registry=own
        )
        self.state_bytes = Gauge("streamrec_state_bytes", "Size of the state folder", registry=own)
        self.items = Gauge("streamrec_items", "Items known", registry=own)
        self.version = Gauge("streamrec_model_version", "Version being served; 0 before the first", registry=own)
        self.trainer_restarts = Counter("streamrec_trainer_restarts", "Unexpected exits of the trainer", registry=own)
        for outcome in OUTCOMES:
            self.records.labels(outcome)

    def count(self, outcomes: Mapping[str, int]) -> None:
        for name, count in outcomes.items():
            outcome, _, reason = name.partition(":")
            self.records.labels(outcome).inc(count)
            if reason:
                self.rejects.labels(reason).inc(count)

    def set_totals(self, outcomes: Mapping[str, int]) -> None:
        for outcome in OUTCOMES:
            self.totals.labels(outcome).set(sum(n for name, n in outcomes.items() if name.startswith(outcome)))

    def set_lag(self, lag: Iterable[tuple[str, int]]) -> None:
        self.lag.clear()
        for topic, more in lag:
            self.lag.labels(topic).inc(more)
