"""What the trainer trains: one learner for each kind of model."""
