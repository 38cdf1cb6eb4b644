"""Benchmarks, run as `python -m bench.NAME`. They may import ocsvm_monitor, but not tests."""
