"""`scrub` and `swap`, and the detection of the words that indicate an attribute."""
