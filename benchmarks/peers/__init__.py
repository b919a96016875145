"""Programs to compare with. Each takes a broker, an input topic, an output topic and a state folder."""
