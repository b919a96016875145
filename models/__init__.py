"""Arrays in, scores out. Nothing here knows of Kafka, Faust, files or HTTP."""
