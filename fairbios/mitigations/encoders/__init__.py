"""Mitigations that debias a transformer or word vectors, with one module per method."""
