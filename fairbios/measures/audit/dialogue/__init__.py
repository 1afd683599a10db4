"""The gender gaps and the quality of a model's replies."""
