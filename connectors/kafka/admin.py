"""Reaching the cluster, and creating and describing topics."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, errors

from connectors.errors import StreamrecError
from connectors.kafka.config import MAX_MESSAGE_BYTES, Cluster
from models.history import DAY_MS

TOMBSTONE_MS = 7 * DAY_MS
_CONNECT_MS = 8000


class Unreachable(StreamrecError):
    pass


class Described(NamedTuple):
    id: str
    partitions: int


class _LastRefusal(logging.Handler):
    """kafka-python reports every failure to connect as a timeout. The cause is only in its log."""

    error: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for part in record.args or ():
            if isinstance(part, BaseException) and not isinstance(part, errors.KafkaTimeoutError):
                self.error = part


_last_refusal = _LastRefusal()
_connections = logging.getLogger("kafka.net.manager")
_connections.addHandler(_last_refusal)
_connections.setLevel(logging.WARNING)
_connections.propagate = False


def is_denial(error: BaseException) -> bool:
    """Of either client library."""
    return "Authorization" in type(error).__name__


@contextmanager
def explained(cluster: Cluster) -> Iterator[None]:
    """Turns a failure of kafka-python into one line."""
    try:
        yield
    except errors.KafkaError as error:
        cause = _last_refusal.error if "bootstrap" in str(error) and _last_refusal.error else error
        name, detail = type(cause).__name__, " ".join(str(cause).split())[:300]
        if is_denial(cause):
            raise StreamrecError(f"Kafka at {cluster.broker} denies access: {detail}") from error
        if "Authentication" in name or "Sasl" in name:
            raise StreamrecError(f"Kafka at {cluster.broker} refused the credentials: {detail}") from error
        if "disconnected" in detail and cluster.config.security.password:  # Kafka hangs up on a failed login.
            causes = "it refused the credentials, or expects another kafka.security.protocol"
            raise Unreachable(f"Kafka at {cluster.broker} closed the connection: {causes}") from error
        hint = "check the address and kafka.security"
        raise Unreachable(f"cannot reach Kafka at {cluster.broker} ({hint}): {detail}") from error


@contextmanager
def admin_client(cluster: Cluster) -> Iterator[Any]:
    with explained(cluster), closing(KafkaAdminClient(**cluster.options, bootstrap_timeout_ms=_CONNECT_MS)) as admin:
        yield admin


def ensure_topics(cluster: Cluster, retention_ms: int) -> None:
    """Creates what is missing, except an input topic that the user named."""
    wanted, topics = _layout(cluster, retention_ms), cluster.topics
    named = {
        getattr(topics, role) for role in ("clicks", "purchases", "items", "users") if role in topics.model_fields_set
    }
    with admin_client(cluster) as admin:
        existing = set(admin.list_topics())
        missing = {name: layout for name, layout in wanted.items() if name not in existing}
        if absent := sorted({*named, *topics.more_events} & missing.keys()):
            raise StreamrecError(f"the input topic {absent[0]} does not exist, or access to it is denied")
        replication = cluster.config.replication or min(3, len(admin.describe_cluster()["brokers"]))
        for name, (partitions, configs) in missing.items():
            layout = {"num_partitions": partitions, "replication_factor": replication, "configs": configs}
            try:
                admin.create_topics({name: layout})
            except errors.TopicAlreadyExistsError:
                pass
            except errors.BrokerResponseError as error:
                cause = "access is denied" if is_denial(error) else type(error).__name__
                raise StreamrecError(f"cannot use or create the topic {name}: {cause}") from error
        admin.wait_for_topics(list(missing))


def describe_topics(cluster: Cluster) -> dict[str, Described]:
    with admin_client(cluster) as admin:
        return {
            topic["name"]: Described(str(topic.get("topic_id") or ""), len(topic["partitions"]))
            for topic in admin.describe_topics()
        }


def _layout(cluster: Cluster, retention_ms: int) -> dict[str, tuple[int, dict[str, str]]]:
    def internal(**configs: Any) -> dict[str, str]:
        configs = {"max_message_bytes": MAX_MESSAGE_BYTES, "segment_ms": DAY_MS, "segment_bytes": 128 << 20} | configs
        return {name.replace("_", "."): str(value) for name, value in configs.items()}

    partitions, topics, week = cluster.config.partitions, cluster.topics, 7 * DAY_MS
    # Workers delete idle users themselves. Retention here would take the partitions' positions too.
    changelog = internal(cleanup_policy="compact", max_compaction_lag_ms=week, delete_retention_ms=TOMBSTONE_MS)
    personal = {"retention.ms": str(retention_ms), "segment.ms": str(DAY_MS)}
    return dict.fromkeys((*cluster.inputs, *cluster.outputs.values()), (partitions, personal)) | {
        # Updates are partial, so compaction would lose fields.
        topics.items: (1, {}),
        topics.users: (1, personal),
        cluster.dead_letters: (1, internal(retention_ms=retention_ms)),
        cluster.history: (1, internal(retention_ms=week)),
        cluster.events: (partitions, internal(retention_ms=week, retention_bytes=-1)),
        cluster.changelog: (partitions, changelog),
        cluster.learning: (1, internal(retention_ms=retention_ms, retention_bytes=-1)),
        cluster.models: (2, internal(cleanup_policy="compact", segment_ms=3_600_000, max_compaction_lag_ms=week)),
    }
