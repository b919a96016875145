"""Models that read a session in order, and their one training loop."""
