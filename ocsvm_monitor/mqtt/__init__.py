"""A non-blocking MQTT connection that reconnects automatically.

May import config, errors and paho.
"""
