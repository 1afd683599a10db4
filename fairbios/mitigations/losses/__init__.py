"""Mitigations that weight the training rows or add a term to the loss."""
