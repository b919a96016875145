"""The worker's HTTP API and dashboard. Start at `api.py`."""
