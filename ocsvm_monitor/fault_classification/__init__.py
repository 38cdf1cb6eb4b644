"""Classifies the fault behind an alarm, from operators' labels. No I/O, clock or threads.

May import engine and the layers below it. Only `training` may import scikit-learn.
"""
