"""Replays a history file or a capture through the engine: summary, scores file and report.

May import history, engine, alignment, ingest, config and the other layers below it, but not
discovery, daemon, demo or cli.
"""
