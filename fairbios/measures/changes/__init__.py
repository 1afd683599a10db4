"""Differences between two evaluations or two datasets, whose rows may overlap only in part."""
