"""Kafka clients, topics and a local broker."""
