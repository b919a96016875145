"""Sessions, the engine, the Faust agents, checkpoints and the trainer."""
