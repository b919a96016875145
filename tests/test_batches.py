import asyncio

from aiokafka import TopicPartition

from connectors.kafka.batches import Fetched, one_answer_each
from connectors.kafka.clients import reading


def test_a_later_fetch_adds_its_records_behind_the_earlier_ones_and_brings_the_positions():
    first = Fetched({"a": [1], "b": [2]}, {"a": 2, "b": 3, "c": 0}, {"a": 0, "b": 5, "c": None})
    later = Fetched({"b": [3], "c": [0]}, {"a": 2, "b": 4, "c": 1}, {"a": 0, "b": 4, "c": 0})
    assert first.then(later) == later._replace(records={"a": [1], "b": [2, 3], "c": [0]})


def test_a_fetch_after_a_long_batch_brings_all_that_came_meanwhile(shop):
    partition = TopicPartition(shop.topics.users, 0)

    async def values(consumer):
        return [record.value for record in (await one_answer_each(consumer, {partition}, 30))[partition]]

    async def turns():
        shop.produce(partition.topic, [b"1"])
        async with reading(shop.settings.cluster, partition) as consumer:
            consumer.seek(partition, 0)
            first = await values(consumer)
            for value in (b"2", b"3"):
                shop.produce(partition.topic, [value])
                await asyncio.sleep(0.1)
            return first, await values(consumer)

    assert asyncio.run(turns()) == ([b"1"], [b"2", b"3"])
