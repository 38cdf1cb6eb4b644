"""Turns severities into alarms. Only `transitions` raises, escalates and clears them.

May import `assets`, `baseline`, `pipeline.scored_batch`, `output_buffer` and `views`.
"""
