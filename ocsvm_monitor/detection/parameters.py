"""The tuning constants of the method. docs/method.md says what each part contributes.

A sigma is a signal's standard deviation within a regime. A sample is one reading at the period
that the baseline shows, so counts of samples are durations: faster readings count for less.
"""

# Screening and robust statistics
MIN_VALUES = 50  # values; fewer are too few to model a signal
COUNTER_LEVELS = 256  # distinct values, from which a monotonic signal may be a counter
TAIL_FRACTION = 0.005  # of the values at each end, which are winsorized
OUTLIER_SIGMAS = 4.0  # from which a value is outside its regime

# Regimes and their transitions
MIN_REGIME_POINTS = 12
REGIME_GAP_RATIO = 3.0  # the gap between two clusters, in widths of their nearest quarters
REGIME_SIGNAL_FRACTION = 0.4  # of the signals, which must differ between regimes
REST_FRACTION = 0.15  # of a signal's largest regime centre, below which it is near zero
LEAD_SECONDS = 20.0  # by which signals may lead or trail the others into another regime
RAMP_SECONDS = 900.0  # that several signals may be between regimes
SETTLING_SECONDS = 2700.0  # after a change of regime, in which signals may need wider limits

# Regression
PRIOR_SAMPLES = 40.0  # the weight of the prior that signals are unrelated, in independent samples

# Control charts. A multiplier scales the Tukey fence of a chart's block maxima.
MAX_INTERVAL_RATIO = 5.0  # periods, beyond which two readings are not compared
EWMA_SAMPLES = 16.0  # the time constant of the averages, and the unit of an alarm's timers
SLOW_EWMA_SECONDS = 43200.0  # the time constant of the level's average
SHEWHART_MULTIPLIER = 2.5
RESIDUAL_MULTIPLIER = 1.4
SHIFT_MULTIPLIER = 1.8
RANGE_MULTIPLIER = 1.5
SLOW_EWMA_MULTIPLIER = 0.55
MIN_LEVEL_SIGMAS = 2.4  # the minimum fence of a level
MIN_FENCE_SIGMAS = 0.7  # the minimum fence of any other statistic
CLEAR_FRACTION = 0.6  # of a limit, below which a signal has recovered

# Calibration
HISTORY_DAYS = 42
MIN_BLOCKS = 7  # with fewer days of history, a backtest of the baseline supplies this many blocks
FENCE_MEDIAN_WEIGHT = 1.6
FENCE_IQR_WEIGHT = 4.5
MAX_FENCE_RATIO = 2.2  # times the largest block maximum
OPPOSITE_SIDE_FRACTION = 0.4  # the minimum limit, as a fraction of that in the other direction
PEAK_TOLERANCE = 1.25  # the ratio within which two peaks are the same peak
RECURRENCE_DAYS = 5  # of the last week, on which a peak must be seen to be normal
RECURRENCE_RATIO = 2.0  # a recurring peak is normal up to this multiple
# Short-baseline inflation: added to the fence of a signal with low-frequency variance, per decade
# by which its baseline is shorter than a week.
SHORT_BASELINE_INFLATION_SIGMAS = 6.0
MAX_SCALE_RATIO = 3.0  # a larger change of a sigma or of the period invalidates the history

# One-class SVM
GAMMA = 0.25  # of the Gaussian kernel
FEATURE_POWER = 4.0  # of a chart's score, so that many small scores do not add up to an alarm

# Lasting offsets
RANDOM_WALK_SIGMAS = 5.0  # the allowance for a lasting offset, in random-walk standard errors

# Sensors
STUCK_SAMPLES = 40
MISSING_READINGS = 10
SENSOR_MULTIPLIER = 6.0  # times the longest healthy repetition or gap
