"""What is noted about served lists, for the trainer to learn from."""
