"""Builds dataset versions: deduplication, ids, splits and removals."""
