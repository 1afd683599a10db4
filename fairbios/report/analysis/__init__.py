"""The reports of `gender-dimensions` and `implicit-bias`."""
