"""The detection method: computes severities from readings, independently of assets and alarms.

It may import `estimators` and `numerics`.
"""
