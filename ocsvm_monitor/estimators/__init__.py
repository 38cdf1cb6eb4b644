"""Pointwise anomaly estimators: kernels, solvers, feature encoding and the models that use them.

It imports numpy, scipy and msgspec, and no other package of ocsvm_monitor.
"""
