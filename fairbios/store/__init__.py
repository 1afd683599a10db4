"""Fingerprints, manifests and atomic writes, in a directory or at any fsspec URL."""
