"""The jobs of the text analyses: `gender-dimensions` and `implicit-bias`."""
