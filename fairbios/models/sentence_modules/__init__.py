"""Reads, runs and writes the modules of sentence-transformers models, without that library."""
