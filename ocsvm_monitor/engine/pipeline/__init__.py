"""The path of a reading: deferred, dispatched to its table, scored and committed.

May import the other engine modules except `commands` and the facade.
"""
