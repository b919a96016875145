from tests.deployment import Deployment
from tests.faults import FAULTS, Chaos, Traffic, audit


def test_every_kind_of_fault_leaves_sessions_and_counts_equal_to_the_oracles(own_broker, tmp_path):
    with Deployment(tmp_path, own_broker.start()) as shop:
        chaos, traffic = Chaos(shop, own_broker, seed=1), Traffic(shop, seed=1)
        traffic.start()
        for fault in FAULTS:
            chaos.inflict(fault)
        traffic.finish()
        assert audit(shop, traffic, chaos.workers["a"])["records"] > 1000


def test_sigterm_exits_0_in_time_while_the_broker_is_down(own_broker, tmp_path):
    with Deployment(tmp_path, own_broker.start()) as shop:
        worker = shop.start().ready()
        shop.produce(shop.topics.clicks, ({"user_id": n, "item_id": n % 50} for n in range(50_000)))
        own_broker.stop()
        assert worker.stop(seconds=10) == 0
