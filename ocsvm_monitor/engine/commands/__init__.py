"""Operator commands, their undo, and config changes.

May import the other engine modules except `pipeline` and the facade.
"""
