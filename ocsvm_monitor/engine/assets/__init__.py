"""Per-asset state: the registry, the asset tables that are scored, staleness and status views.

May import the other engine modules except `commands`, `pipeline` and the facade.
"""
