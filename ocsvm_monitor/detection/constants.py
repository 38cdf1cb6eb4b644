"""Definitions and capacities, which are not tuned. The tuning constants are in parameters.py."""

DAY_SECONDS = 86400.0
WEEK_DAYS = 7
DEFAULT_MARGIN = 2.0  # the margin at which a severity of 1 is at the fitted limits
ESCALATION_RATIO = 2.0  # a deviation that has doubled is announced again

MAX_CATEGORIES = 32  # of one signal; with more it is an identifier
MAX_REGIMES = 12
FEATURE_ROWS = 256  # that the one-class SVM is fitted on
CONFIRMED_RUN_LENGTH = 1e7  # the run length that marks a sensor fault which has reached its limit
