"""Reads historian exports (wide or long CSV, xlsx, Parquet) as readings, in bounded memory.

May import ingest, config and errors. It imports polars, so the daemon process never imports it.
"""
