"""The flow of data, the same with and without Kafka.

    inputs ─▶ route ─▶ events ─▶ recommend ─▶ lists

Each Faust event is a parcel that holds everything that had arrived.
"""

from collections.abc import AsyncIterable
from typing import Any, Protocol

import faust

from connectors.kafka.batches import Parcel


class Steps(Protocol):
    async def route(self, inputs: Any) -> Any:
        """Decodes, validates, and passes each record on to its user's partition."""

    async def recommend(self, events: Any) -> Any:
        """Sessionizes, makes and emits the lists, and leaves the changes to the next checkpoint."""


def add_agents(app: faust.App, inputs: Any, events: Any, steps: Steps) -> None:
    @app.agent(inputs)
    async def route(parcels: AsyncIterable[Parcel]) -> None:
        async for parcel in parcels:
            await parcel.hand_to(steps.route)

    @app.agent(events)
    async def recommend(parcels: AsyncIterable[Parcel]) -> None:
        async for parcel in parcels:
            await parcel.hand_to(steps.recommend)
