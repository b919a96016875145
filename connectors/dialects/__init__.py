"""Events in other people's formats."""
