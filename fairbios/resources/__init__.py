"""External data that measures and mitigations read: benchmark files, corpora and word lists."""
