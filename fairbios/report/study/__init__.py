"""The study report: its HTML page and terminal summary."""
