"""A text classifier with several softmax heads, for `gender-dimensions` and `implicit-bias`."""
