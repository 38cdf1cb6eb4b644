"""Schedules saves and backups, and restores the engine's state after a restart.
It may import storage, fault_classification, engine, the layers below them, and `web.source`."""
