"""Differential equations learnt from measured time series."""
