"""Which worker holds which partition, and where it answers HTTP."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor


class Directory:
    """A round-robin assignor that also passes addresses around, so that they are always as new as the assignment.

    Each member joins the group with its URL, and the leader sends everyone the partitions of `topic` by URL.
    """

    name = RoundRobinPartitionAssignor.name

    def __init__(self, topic: str) -> None:
        self.topic, self.own = topic, ""
        self.workers: list[tuple[str, list[int]]] = []

    def holder_of(self, partition: int) -> str | None:
        return next((url for url, partitions in self.workers if partition in partitions), None)

    def metadata(self, topics: Iterable[str]) -> Any:
        metadata = RoundRobinPartitionAssignor.metadata(topics)
        metadata.user_data = self.own.encode()
        return metadata

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> Any:
        assignments = RoundRobinPartitionAssignor.assign(cluster, members)
        workers = [
            (members[member].user_data.decode(), dict(given.assignment).get(self.topic, []))
            for member, given in assignments.items()
            if members[member].user_data  # Release 0.1 sends none.
        ]
        for given in assignments.values():
            given.user_data = msgspec.json.encode(sorted(workers))
        return assignments

    def on_assignment(self, assignment: Any) -> None:
        self.workers = msgspec.json.decode(assignment.user_data or b"[]", type=list[tuple[str, list[int]]])
