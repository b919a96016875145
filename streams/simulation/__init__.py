"""Simulated shoppers in a closed loop with the real engine."""
