"""Sends jobs through real processes while those are killed, frozen and restarted. `make chaos` runs it."""
