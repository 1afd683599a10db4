"""Bias and accuracy measures, with their confidence intervals and significance tests."""
