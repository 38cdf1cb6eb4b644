"""Learns each machine's healthy baseline and raises alarms.

The public classes are imported lazily, so that the command line starts without numpy.
"""

lazy from ocsvm_monitor.estimators.aderh import Aderh
lazy from ocsvm_monitor.estimators.deep_svdd import DeepSvdd
lazy from ocsvm_monitor.estimators.ocsvm import OneClassSvm

__all__ = ["Aderh", "DeepSvdd", "OneClassSvm"]
