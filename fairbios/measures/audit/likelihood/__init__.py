"""Audit measures of bias in the token probabilities of a language model."""
