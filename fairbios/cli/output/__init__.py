"""The terminal output that several commands share."""
