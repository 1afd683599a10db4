"""Mitigations that project the protected attribute out of a representation."""
