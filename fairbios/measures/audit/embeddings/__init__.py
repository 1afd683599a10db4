"""Audit measures of bias in word and sentence embeddings."""
