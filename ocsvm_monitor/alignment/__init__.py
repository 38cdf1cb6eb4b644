"""Aligns samples into readings: groups the values that were measured together, assigns their time,
and decides which earlier values are still valid. No I/O, clock or threads.

May import ingest, config and the layers below them.
"""
