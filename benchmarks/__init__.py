"""Measurements on real Kafka and real processes. Run each with python -m benchmarks.NAME."""
