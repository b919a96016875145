"""The edges: wire formats, Kafka, files, RocksDB and HTTP."""
