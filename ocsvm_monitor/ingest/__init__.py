"""Decodes MQTT messages into tables of samples: topic routing, payload formats and captures.

May import config and errors.
"""
