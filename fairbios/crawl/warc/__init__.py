"""Split WARC, WET and ARC streams into records."""
