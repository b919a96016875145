"""Failures that the user can act on."""


class StreamrecError(Exception):
    """Its message is the one line that the command prints before it exits."""
