"""Audit measures of downstream harm: classification, generation, coreference and translation."""
