"""Bias mitigations, one module per method, and the code that fits and applies them."""
