"""The work of each stage: a job's inputs, its fingerprint, and how it writes its output."""
