"""HTML reports, terminal summaries and dataset cards."""
