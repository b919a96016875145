"""Event logs, catalogues and profiles, read from the files that a shop already has."""
