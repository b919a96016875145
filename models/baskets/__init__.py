"""Orders: what is bought together, and what is bought again."""
