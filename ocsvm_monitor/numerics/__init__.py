"""Array routines: segmented scans over batches of assets, structs of arrays, column statistics.

It imports numpy and msgspec, and no other package of ocsvm_monitor.
"""
