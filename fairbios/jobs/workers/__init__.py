"""Runs batches of jobs in worker processes that can be killed and replaced."""
