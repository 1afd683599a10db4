"""Mitigations that rewrite or augment the input texts."""
