"""Fit scheduling, the fit job, and the installation of its result.

May import `assets`, `alarms`, `baseline` and `views`.
"""
