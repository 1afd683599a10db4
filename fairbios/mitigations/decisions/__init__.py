"""Mitigations that post-process the scores of a trained classifier."""
