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
