"""The `discover` command: samples a broker's traffic and proposes a config for it.

May import mqtt, ingest, config and errors.
"""
