"""Measures of a classifier's predictions: accuracy, gaps between groups, flips and probes."""
