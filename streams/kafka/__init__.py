"""The worker on Kafka: routing, owning partitions and checkpoints."""
