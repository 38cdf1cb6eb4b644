"""The stored form of an asset: a declared schema, and conversions from and to the in-memory types.

May import `assets`, `alarms`, `baseline` and `views`. Accesses no file or database.
"""
