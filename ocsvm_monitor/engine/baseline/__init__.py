"""Training data: which readings enter an asset's baseline, and how they are retained.

May import `assets.asset`, `alarms.state`, `alarms.transitions` and `output_buffer`.
"""
