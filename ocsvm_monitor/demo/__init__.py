"""A simulated plant, and the demo that publishes it to the daemon through an embedded broker.

It may import every package but `cli`.
"""
