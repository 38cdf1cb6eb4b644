"""Turns readings into scores and alarm events, without I/O, clocks or threads.

May import detection, alignment, ingest, config, estimators, numerics and errors.
"""
