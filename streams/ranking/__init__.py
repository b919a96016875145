"""From histories to lists."""
