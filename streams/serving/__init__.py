"""What every running worker does, and the worker without a broker."""
