"""Parses a YAML config file into frozen, validated settings.

May import estimators and the layers below it.
"""
