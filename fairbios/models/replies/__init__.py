"""Causal, sequence-to-sequence and chat models that reply to a message."""
