"""Payload formats: one module per value of the `format` setting, each with a class `Reader`.

May import config, errors and the rest of ingest, except the decoder and the router.
"""
